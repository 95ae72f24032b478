"""Playing a history on an adapter and on the model, side by side."""
