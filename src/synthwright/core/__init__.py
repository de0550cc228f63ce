"""The types that steps hand each other. Imports nothing else of ours."""
