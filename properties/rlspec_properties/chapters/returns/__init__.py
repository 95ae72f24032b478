"""N-step targets."""
