"""Simulate the leaderboard's statistics where the truth is known: python -m benchmarks.intervals"""

import json
from dataclasses import dataclass

import numpy as np

from bench.data.events import USER_BUCKETS
from bench.results.statistics import ALPHA, Estimate, estimate, holm
from bench.tasks.metric import clusters_of, summed_by

USERS, TARGETS, DAYS, ITEMS_A_DAY = 400, 2000, 20, 5


@dataclass(frozen=True)
class Noise:
    """Standard deviations of one run's metric that come from each source."""

    seed: float
    user: float
    both: float
    """Of one seed on one user."""
    day: float = 0.0
    """Of one day on all its users, as when an encoding suits that day's trend."""
    item: float = 0.0
    """Of one item on all who take it. Each item lives for a day."""


NOISES = {
    "mostly seeds": Noise(1.0, 0.2, 0.3),
    "balanced": Noise(1.0, 0.5, 1.0),
    "mostly users": Noise(0.3, 1.0, 0.5),
    "seeds on users": Noise(0.5, 0.5, 2.0),
    "days": Noise(0.5, 0.5, 0.5, day=1.0),
    "items": Noise(0.5, 0.5, 0.5, item=1.0),
}


def draw(
    noise: Noise, seeds: int, encodings: int, rng: np.random.Generator, by_time: bool = True
) -> list[Estimate]:
    """Each encoding's difference from the first, truly 0, on users of very unequal weight."""
    weight = rng.lognormal(0, 0.7, USERS)
    user = rng.choice(USERS, TARGETS, p=weight / weight.sum())
    day = rng.integers(DAYS, size=TARGETS)
    item = day * ITEMS_A_DAY + rng.integers(ITEMS_A_DAY, size=TARGETS)

    def effect(size: float, group: np.ndarray, of_seeds: int) -> np.ndarray:
        """Scaled so that its mean over the targets has that standard deviation."""
        shares = np.bincount(group) / TARGETS
        values = rng.normal(0, size / np.linalg.norm(shares), (encodings, of_seeds, len(shares)))
        return values[..., group]

    per_target = effect(noise.seed, 0 * user, seeds) + effect(noise.both, user, seeds)
    for size, group in ((noise.user, user), (noise.day, day), (noise.item, item)):
        per_target += effect(size, group, 1)
    differences = per_target[1:] - per_target[0]
    values = differences.mean(axis=-1)
    influence = (differences - values[..., None]) / TARGETS
    clusters = clusters_of(user % USER_BUCKETS, day)[: None if by_time else 1]
    sums = np.array([[summed_by(clusters, seed) for seed in row] for row in influence])
    return [estimate(*pair) for pair in zip(values, sums, strict=True)]


def coverage(noise: Noise, seeds: int, repeats: int, by_time: bool = True) -> float:
    rng = np.random.default_rng(0)
    intervals = (draw(noise, seeds, 2, rng, by_time)[0].interval for _ in range(repeats))
    return sum(low <= 0 <= high for low, high in intervals) / repeats


def false_verdicts(noise: Noise, seeds: int, encodings: int, repeats: int) -> float:
    """The share of tables with any verdict. Identical encodings differ on no user but by seed."""
    rng, identical = np.random.default_rng(0), Noise(noise.seed, 0, noise.both)
    tables = (draw(identical, seeds, encodings, rng) for _ in range(repeats))
    return sum(min(holm([found.p_value for found in table])) < ALPHA for table in tables) / repeats


if __name__ == "__main__":
    for name, noise in NOISES.items():
        for seeds in (2, 3, 5, 10):
            covered, wrong = coverage(noise, seeds, 2000), false_verdicts(noise, seeds, 10, 1000)
            line = {"noise": name, "seeds": seeds, "covered": covered, "wrong": wrong}
            if noise.day or noise.item:
                line["by_users_alone"] = coverage(noise, seeds, 2000, by_time=False)
            print(json.dumps(line), flush=True)
