"""Holding what a buffer gives against the model, or against another buffer."""
