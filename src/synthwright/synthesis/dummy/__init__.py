"""Dummy files: rows drawn from the public domain alone, for writing code."""
