"""Units of time, and the phases of timestamps within the day and the week."""

import numpy as np

MICRO = 1_000_000
"""The number of microseconds in a second."""
MINUTE = 60
HOUR = 3600
DAY = 86400
WEEK = 7 * DAY
FIRST_MONDAY = 4 * DAY
"""The Unix time of the first Monday. The epoch began on a Thursday, but weeks begin on Monday."""


def phase(local_time: np.ndarray, period: int) -> np.ndarray:
    """Return how far each local time is into its period, as an angle from 0 up to 2π.

    Times and the period are in seconds, and periods count from a Monday at midnight. The remainder
    is taken in integers, so that rounding loses no second.
    """
    radians: np.ndarray = (local_time - FIRST_MONDAY) % period * (2 * np.pi / period)
    return radians


def clock_features(
    time: np.ndarray, utc_offset: np.ndarray | int, origin: int, span: int
) -> np.ndarray:
    """Return five float32 features of each Unix time, in an array of shape `[..., 5]`.

    The first four are the cosine and sine of the local time of day, and then of the local time of
    week. The fifth is `(time - origin) / span`.
    """
    clock = np.empty((*time.shape, 5), np.float32)
    for column, period in ((0, DAY), (2, WEEK)):
        angle = phase(time + utc_offset, period).astype(np.float32)
        clock[..., column] = np.cos(angle)
        clock[..., column + 1] = np.sin(angle)
    clock[..., 4] = (time - origin) / span
    return clock


def resolution(time: np.ndarray) -> int:
    """Return the resolution of these Unix times in seconds: a day, an hour, a minute or a second.

    The result is the coarsest step for which at least 99% of the times lie on one grid.
    """
    for step in (DAY, HOUR, MINUTE):
        counts = np.bincount(time % step, minlength=step)
        if step == DAY:
            # Local midnights fall on two UTC times of day where there is daylight saving.
            counts = counts + np.roll(counts, HOUR)
        if counts.max() >= 0.99 * len(time):
            return step
    return 1
