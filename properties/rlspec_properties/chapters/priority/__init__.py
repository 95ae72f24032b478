"""Prioritised replay."""
