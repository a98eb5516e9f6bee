"""Predicting the actions on an item: the model, metrics and rivals."""
