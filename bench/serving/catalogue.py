"""Items' ids and their numbers: training's from 1, then those that have been observed since."""

import re
from collections.abc import Iterable

import numpy as np

_SAFE_DIGITS = 15
"""JavaScript rounds a number with more."""


class Ids:
    """0 stands for an unknown one."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts: list[str] = []
        self._numbers: dict[str, int] = {}
        self._loose: dict[str, int] = {}
        self._digits = 0.0
        """Of the longest, if all are plain whole numbers."""
        self.extend(texts)

    def __len__(self) -> int:
        return len(self.texts)

    def extend(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.texts.append(text)
            self._numbers[text] = len(self.texts)
            loose = _loosely(text)
            self._loose[loose] = 0 if loose in self._loose else len(self.texts)
            is_whole = re.fullmatch(r"0|[1-9][0-9]*", text)
            self._digits = max(self._digits, len(text) if is_whole else np.inf)

    def numbers(self, texts: list[str], were_text: bool) -> np.ndarray:
        """A number or a truth value, as pandas makes of `007` or `TRUE`, finds its one spelling."""

        def number(text: str) -> int:
            found = self._numbers.get(text) or self._numbers.get(f"{text}.0", 0)
            return found if found or were_text else self._loose.get(_loosely(text), 0)

        return np.array(list(map(number, texts)), np.int64)

    def spelled(self, numbers: np.ndarray, as_text: bool | None) -> np.ndarray:
        """As the caller wrote ids. With no example, as numbers only where every reader is safe."""
        distinct, places = np.unique(numbers, return_inverse=True)
        texts = np.array([self.texts[number - 1] for number in distinct.tolist()], object)
        are_numbers = not as_text and self._digits <= (_SAFE_DIGITS if as_text is None else 18)
        return np.asarray((texts.astype(np.int64) if are_numbers else texts)[places])


def _loosely(text: str) -> str:
    number = re.fullmatch(r"\+?0*(\d+)(\.0*)?", text)
    return number[1] if number else text.lower() if text.lower() in ("true", "false") else text
