"""The study file, the stored record of a run, and the pandera schemas built from them."""
