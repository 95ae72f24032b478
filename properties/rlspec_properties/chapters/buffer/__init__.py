"""Replay buffers: what they hold, and what they draw."""
