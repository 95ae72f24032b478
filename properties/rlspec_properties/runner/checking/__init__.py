"""Running one rule on one subject in this process: loading it, searching, and shrinking."""
