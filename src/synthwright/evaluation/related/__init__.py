"""Step 3 for related tables."""
