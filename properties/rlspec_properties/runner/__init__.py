"""Running rules: targets, workers, the search, known failures and the report."""
