"""`probe`: what a trained encoding has learned about time."""
