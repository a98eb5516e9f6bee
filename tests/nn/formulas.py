"""What the naive formulas of the encodings share."""

import math

import numpy as np

from bench import DAY, Dims

ORIGIN = 1_700_000_000
DIMS = Dims(
    32, 2, layers=2, max_length=40, categories=4, features=3, time_origin=ORIGIN, time_span=90 * DAY
)
D, H, S, LAYER = DIMS.head, DIMS.heads, 21, 1
RNG = np.random.default_rng(0)
TIMES = (ORIGIN + 5 * DAY + (10 ** RNG.uniform(1, 5.5, S + 1)).astype(int).cumsum()).tolist()


def layer(w, name, x):
    return w[f"{name}.weight"] @ x + w[f"{name}.bias"]


def turned(x, angles):
    out = []
    for (a, b), angle in zip(x.reshape(-1, 2), angles, strict=True):
        out += [
            a * math.cos(angle) - b * math.sin(angle),
            a * math.sin(angle) + b * math.cos(angle),
        ]
    return np.array(out)
