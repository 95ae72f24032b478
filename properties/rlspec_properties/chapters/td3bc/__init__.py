"""What TD3+BC adds to TD3."""
