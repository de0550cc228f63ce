"""Example studies and threshold presets."""
