"""Evidence on a synthesis procedure, from refitting it many times."""
