"""Saving a buffer, and loading it."""
