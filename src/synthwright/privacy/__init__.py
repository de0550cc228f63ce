"""Differential privacy: the budget, the noise mechanisms and the accountant."""
