"""Conversion between numpy and torch."""
