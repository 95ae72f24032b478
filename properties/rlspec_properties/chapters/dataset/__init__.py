"""Loaders, which turn a dataset on disk into rows."""
