"""Simulate the leaderboard's statistics where the truth is known: python -m benchmarks.intervals"""

import json
from dataclasses import dataclass

import numpy as np

from bench.data.events import USER_BUCKETS
from bench.results.statistics import ALPHA, Estimate, estimate, holm

USERS = 400


@dataclass(frozen=True)
class Noise:
    """Standard deviations of one run's metric that come from each source."""

    seed: float
    user: float
    both: float
    """Of one seed on one user."""


NOISES = {
    "mostly seeds": Noise(1.0, 0.2, 0.3),
    "balanced": Noise(1.0, 0.5, 1.0),
    "mostly users": Noise(0.3, 1.0, 0.5),
    "seeds on users": Noise(0.5, 0.5, 2.0),
}


def draw(noise: Noise, seeds: int, encodings: int, rng: np.random.Generator) -> list[Estimate]:
    """Each encoding's difference from the first, truly 0, on users of very unequal weight."""
    weight = rng.lognormal(0, 0.7, USERS)
    weight /= weight.sum()
    scale = 1 / np.sqrt(np.square(weight).sum())
    per_user = (
        rng.normal(0, noise.seed, (encodings, seeds, 1))
        + rng.normal(0, noise.user * scale, (encodings, 1, USERS))
        + rng.normal(0, noise.both * scale, (encodings, seeds, USERS))
    )
    differences = per_user[1:] - per_user[0]
    values = differences @ weight
    influence = (differences - values[..., None]) * weight
    buckets = influence.reshape(encodings - 1, seeds, USER_BUCKETS, -1).sum(axis=-1)
    return [estimate(*pair) for pair in zip(values, buckets, strict=True)]


def coverage(noise: Noise, seeds: int, repeats: int) -> float:
    rng = np.random.default_rng(0)
    intervals = (draw(noise, seeds, 2, rng)[0].interval for _ in range(repeats))
    return sum(low <= 0 <= high for low, high in intervals) / repeats


def false_verdicts(noise: Noise, seeds: int, encodings: int, repeats: int) -> float:
    """The share of tables with any verdict. Identical encodings differ on no user but by seed."""
    rng, identical = np.random.default_rng(0), Noise(noise.seed, 0, noise.both)
    tables = (draw(identical, seeds, encodings, rng) for _ in range(repeats))
    return sum(min(holm([each.p_value for each in table])) < ALPHA for table in tables) / repeats


if __name__ == "__main__":
    for name, noise in NOISES.items():
        for seeds in (2, 3, 5, 10):
            covered, wrong = coverage(noise, seeds, 4000), false_verdicts(noise, seeds, 10, 2000)
            print(json.dumps({"noise": name, "seeds": seeds, "covered": covered, "wrong": wrong}))
