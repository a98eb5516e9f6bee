"""File names for tables."""

import re


def file_stem(words: str, unique: str) -> str:
    """The words are for people. `unique` keeps apart tables whose words are alike."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", words).strip("-").lower()[:100]
    return f"{readable}-{unique[:6]}"
