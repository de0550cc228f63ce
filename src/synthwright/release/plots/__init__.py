"""The dossier's plots, as inline SVG."""
