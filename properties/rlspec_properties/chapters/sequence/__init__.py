"""Frame stacks, compressed storage and slices."""
