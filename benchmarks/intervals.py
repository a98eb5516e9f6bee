"""Simulate the leaderboard's statistics where the truth is known: python -m benchmarks.intervals"""

import json
from dataclasses import dataclass

import numpy as np

from bench.data.events import USER_BUCKETS
from bench.results.statistics import ALPHA, Estimate, estimate, holm
from bench.tasks.metric import clusters_of, summed_by

USERS = 400
TARGETS = 2000
DAYS = 20
ITEMS_A_DAY = 5


@dataclass(frozen=True)
class Noise:
    """The standard deviation that each source of noise adds to one run's metric."""

    seed: float
    user: float
    seed_on_user: float
    """The noise that belongs to one seed on one user."""
    day: float = 0.0
    """The noise that one day has for all its users, as when an encoding suits that day's trend."""
    item: float = 0.0
    """The noise that one item has for all users who take it. Each item lives for a day."""


NOISES = {
    "mostly seeds": Noise(1.0, 0.2, 0.3),
    "balanced": Noise(1.0, 0.5, 1.0),
    "mostly users": Noise(0.3, 1.0, 0.5),
    "seeds on users": Noise(0.5, 0.5, 2.0),
    "days": Noise(0.5, 0.5, 0.5, day=1.0),
    "items": Noise(0.5, 0.5, 0.5, item=1.0),
}


def simulate_differences(
    noise: Noise, seeds: int, encodings: int, rng: np.random.Generator, by_time: bool = True
) -> list[Estimate]:
    """Simulate one table, and return each later encoding's estimated difference from the first.

    Every true difference is 0, and the users have very unequal numbers of targets. If `by_time` is
    false, the estimates ignore the noise that users share within a block of time.
    """
    weight = rng.lognormal(0, 0.7, USERS)
    user = rng.choice(USERS, TARGETS, p=weight / weight.sum())
    day = rng.integers(DAYS, size=TARGETS)
    item = day * ITEMS_A_DAY + rng.integers(ITEMS_A_DAY, size=TARGETS)

    def effect(size: float, group: np.ndarray, of_seeds: int) -> np.ndarray:
        """Return random noise as `[encodings, of_seeds, TARGETS]`, equal within each group.

        It is scaled so that its mean over the targets has the standard deviation `size`.
        """
        shares = np.bincount(group) / TARGETS
        values = rng.normal(0, size / np.linalg.norm(shares), (encodings, of_seeds, len(shares)))
        return values[..., group]

    one_group = np.zeros_like(user)
    per_target = effect(noise.seed, one_group, seeds) + effect(noise.seed_on_user, user, seeds)
    for size, group in ((noise.user, user), (noise.day, day), (noise.item, item)):
        per_target += effect(size, group, 1)
    differences = per_target[1:] - per_target[0]
    values = differences.mean(axis=-1)
    influence = (differences - values[..., None]) / TARGETS
    clusters = clusters_of(user % USER_BUCKETS, day)
    if not by_time:
        clusters = clusters[:1]  # only the buckets of users
    sums = np.array([[summed_by(clusters, seed) for seed in row] for row in influence])
    return [estimate(*pair) for pair in zip(values, sums, strict=True)]


def coverage(noise: Noise, seeds: int, repeats: int, by_time: bool = True) -> float:
    """Return the share of simulated 95% intervals that contain the true difference of 0."""
    rng = np.random.default_rng(0)
    intervals = (
        simulate_differences(noise, seeds, 2, rng, by_time)[0].interval for _ in range(repeats)
    )
    return sum(low <= 0 <= high for low, high in intervals) / repeats


def false_verdicts(noise: Noise, seeds: int, encodings: int, repeats: int) -> float:
    """Return the share of simulated tables of identical encodings that have any verdict.

    Identical encodings differ only through their seeds, so only the noise from seeds is used.
    """
    rng = np.random.default_rng(0)
    identical = Noise(seed=noise.seed, user=0, seed_on_user=noise.seed_on_user)
    tables_with_verdict = 0
    for _ in range(repeats):
        differences = simulate_differences(identical, seeds, encodings, rng)
        if min(holm([difference.p_value for difference in differences])) < ALPHA:
            tables_with_verdict += 1
    return tables_with_verdict / repeats


if __name__ == "__main__":
    for name, noise in NOISES.items():
        for seeds in (2, 3, 5, 10):
            covered = coverage(noise, seeds, repeats=2000)
            wrong = false_verdicts(noise, seeds, encodings=10, repeats=1000)
            line = {"noise": name, "seeds": seeds, "covered": covered, "wrong": wrong}
            if noise.day or noise.item:
                line["by_users_alone"] = coverage(noise, seeds, repeats=2000, by_time=False)
            print(json.dumps(line), flush=True)
