"""The built-in rivals."""
