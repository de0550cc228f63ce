"""Step 1 under differential privacy: a row is prepared from the study and its own unit alone."""
