"""Step 4: the review dossier, the public package and their approval."""
