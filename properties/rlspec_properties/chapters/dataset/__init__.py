"""Loaders of offline datasets."""
