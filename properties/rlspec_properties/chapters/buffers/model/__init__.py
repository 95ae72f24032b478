"""What a buffer should hold and give, as plain lists and float64 formulas."""
