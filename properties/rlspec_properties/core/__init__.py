"""What every chapter is made of: rules, cases, drivers, verdicts and statistics."""
