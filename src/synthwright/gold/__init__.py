"""Step 1: prepare the gold-standard dataset, validate it and split off the holdout."""
