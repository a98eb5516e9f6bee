"""The readers of earlier record formats. No other code knows how those formats differ."""
