"""Making an offline algorithm out of an off-policy one."""
