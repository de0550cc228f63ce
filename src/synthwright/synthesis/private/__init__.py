"""Differentially private synthesis: `measuring` reads the rows, and `synthesizer` never does."""
