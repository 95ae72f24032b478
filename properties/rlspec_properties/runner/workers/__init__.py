"""Running checks in other processes, so that a crash or a hang costs one check."""
