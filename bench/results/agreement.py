"""How alike the arms of a study rank its encodings, on each log and over all logs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from bench.grouping import grouped
from bench.results.leaderboard import Leaderboard
from bench.results.overall import Overall, has_gains, shared_setup
from bench.results.studies import Ablation

_FEWEST_ENCODINGS = 3


@dataclass(frozen=True)
class Agreement:
    """Spearman's rank correlation between the encodings' rankings in two arms of a study."""

    ablations: tuple[Ablation, ...]
    """The study's results on one log, or on several. Several are pooled as in a ranking."""
    arm: str
    other_arm: str
    encodings: int
    """The number of encodings that are complete in both arms, on each of those logs."""
    spearman: float
    """The correlation. It is NaN with fewer than three encodings."""


def agreements_of(ablations: Sequence[Ablation]) -> Iterator[Agreement]:
    """Yield the agreement of every two arms on each log, and then over a study's logs together."""
    ranked = [ablation for ablation in ablations if ablation.study.compares_rankings]
    for alike in grouped(ranked, _study_and_setups).values():
        groups: list[tuple[Ablation, ...]] = [(ablation,) for ablation in alike]
        if len(alike) > 1:
            groups.append(tuple(alike))
        for group in groups:
            for arm, other_arm in combinations(group[0].arms, 2):
                yield _agreement(group, arm, other_arm)


def _study_and_setups(ablation: Ablation) -> tuple[object, ...]:
    """Return a key that is equal for the same study and task on different logs."""
    setups = ((arm, shared_setup(board.setup)) for arm, board in ablation.arms.items())
    return ablation.name, ablation.first.name.is_outdated, *setups


def _agreement(ablations: tuple[Ablation, ...], arm: str, other_arm: str) -> Agreement:
    """Return the agreement of two arms on these logs."""
    by_arm = {
        name: _ranking_gains([ablation.arms[name] for ablation in ablations])
        for name in (arm, other_arm)
    }
    gains = pd.DataFrame(by_arm, dtype=float).dropna()
    spearman = math.nan
    if len(gains) >= _FEWEST_ENCODINGS:
        spearman = float(gains.corr("spearman").to_numpy()[0, 1])
    return Agreement(ablations, arm, other_arm, len(gains), spearman)


def _ranking_gains(boards: list[Leaderboard]) -> dict[str, float]:
    """Return the gain by which a ranking over these tables orders each complete encoding."""
    if not all(map(has_gains, boards)):
        return {}
    ranking = Overall(boards, {})
    return {
        entry.method: ranking.ranking_gain(entry)
        for entry in ranking.standings
        if entry.is_complete and entry.kind != "rival"
    }
