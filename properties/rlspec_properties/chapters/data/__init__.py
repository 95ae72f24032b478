"""Exact checks of a dataset file."""
