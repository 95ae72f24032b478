"""What a dataset on disk must be, by exact checks alone."""
