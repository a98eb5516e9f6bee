"""`advise`: which encoding to use, what it gains, whether that is time, and what it costs."""
