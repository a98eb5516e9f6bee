"""Simulate the overall ranking at seven logs: python -m benchmarks.overall"""

import json
from collections.abc import Callable

import numpy as np

from bench.results.overall import over_logs
from bench.results.statistics import ALPHA, Estimate, holm

LOGS, SEEDS, ENTRIES = 7, 3, 45
Draw = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]

EFFECTS: dict[str, Draw] = {  # an entry's true log ratio on a log, less its mean over all logs
    "equal on every log": lambda rng, shape: np.zeros(shape),
    "normal": lambda rng, shape: rng.normal(0, 0.02, shape),
    "heavy tails": lambda rng, shape: 0.02 * rng.standard_t(3, shape),
    "skewed": lambda rng, shape: rng.exponential(0.02, shape) - 0.02,
}


def draw(effect: Draw, entries: int, rng: np.random.Generator) -> list[Estimate]:
    """Logs differ tenfold in their noise, and all the entries share the baseline's."""
    noise = 0.01 * 10 ** rng.uniform(-0.5, 0.5, (LOGS, 1))
    runs = noise * rng.normal(size=(1 + entries, LOGS, SEEDS))
    differences = effect(rng, (entries, LOGS))[..., None] + runs[1:] - runs[0]
    errors = differences.std(axis=-1, ddof=1) / SEEDS**0.5
    return [over_logs(*pair) for pair in zip(differences.mean(axis=-1), errors, strict=True)]


def coverage(effect: Draw, repeats: int) -> float:
    rng = np.random.default_rng(0)
    intervals = (draw(effect, 1, rng)[0].interval for _ in range(repeats))
    return sum(low <= 0 <= high for low, high in intervals) / repeats


def false_winners(effect: Draw, repeats: int) -> float:
    """The share of rankings in which some entry is `better`, though none is on average."""
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(repeats):
        found = draw(effect, ENTRIES, rng)
        p_values = holm([entry.p_value for entry in found])
        wrong += any(p < ALPHA and entry.mean > 0 for entry, p in zip(found, p_values, strict=True))
    return wrong / repeats


if __name__ == "__main__":
    for name, effect in EFFECTS.items():
        line = {"covered": coverage(effect, 10_000), "winners": false_winners(effect, 2000)}
        print(json.dumps({"effects": name, **line}), flush=True)
