"""The updates of TD3, observed through its weights."""
