"""Pseudo-random numbers that depend on their keys alone, and so not on the other rows of a log."""

import numpy as np


def mixed(keys: np.ndarray) -> np.ndarray:
    """Hash each uint64 key to a well-spread uint64, with the finaliser of SplitMix64."""
    x = keys.copy()
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def uniform_by(*keys: np.ndarray) -> np.ndarray:
    """Return a pseudo-random number in [0, 1) for each row of these integer columns.

    Each number is a hash of its row, so equal rows always get the same number.
    """
    state = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        state = mixed(state + key.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    return np.asarray((state >> np.uint64(11)) / 2**53)
