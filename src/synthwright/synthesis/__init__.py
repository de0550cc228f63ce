"""Step 2: fit on confidential rows, sample synthetic ones."""
