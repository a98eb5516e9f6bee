"""The time audit of `data`: which temporal signals a log can and cannot show."""
