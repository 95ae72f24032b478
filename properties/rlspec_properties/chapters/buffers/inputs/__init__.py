"""What a buffer is given: rows, steps and histories, drawn at random or fixed as corners."""
