"""Prioritised buffers."""
