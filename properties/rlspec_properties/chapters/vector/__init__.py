"""Buffers for several environments."""
