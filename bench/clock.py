"""Calendar phases of timestamps."""

import numpy as np

MICRO = 1_000_000
"""Microseconds in a second."""
MINUTE = 60
HOUR = 3600
DAY = 86400
WEEK = 7 * DAY
FIRST_MONDAY = 4 * DAY
"""The Unix epoch began on a Thursday; weeks here begin on Monday."""


def phase(local_time: np.ndarray, period: int) -> np.ndarray:
    """Radians since the period began. The remainder is taken in integers, to keep every second."""
    radians: np.ndarray = (local_time - FIRST_MONDAY) % period * (2 * np.pi / period)
    return radians


def clock_features(
    time: np.ndarray, utc_offset: np.ndarray | int, origin: int, span: int
) -> np.ndarray:
    """`[..., 5]` float32: cos and sin of the day and week phases, and time scaled to the span."""
    clock = np.empty((*time.shape, 5), np.float32)
    for column, period in ((0, DAY), (2, WEEK)):
        angle = phase(time + utc_offset, period).astype(np.float32)
        clock[..., column], clock[..., column + 1] = np.cos(angle), np.sin(angle)
    clock[..., 4] = (time - origin) / span
    return clock


def resolution(time: np.ndarray) -> int:
    """The coarsest of a day, an hour, a minute and a second that fits nearly every timestamp."""
    for step in (DAY, HOUR, MINUTE):
        counts = np.bincount(time % step, minlength=step)
        # Local midnights fall on two UTC times of day where there is daylight saving.
        usual = counts + np.roll(counts, HOUR) if step == DAY else counts
        if usual.max() >= 0.99 * len(time):
            return step
    return 1
