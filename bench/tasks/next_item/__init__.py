"""Ranking the catalogue: the model, metrics and rivals."""
