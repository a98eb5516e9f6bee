"""A test of whether users have daily or weekly rhythms of their own.

To find personal rhythms, each user's events in one cycle (a day or a week) are summed into one
vector on the clock face. A user with a rhythm has vectors that agree from cycle to cycle. Dealing
the vectors out to other users keeps every burst and the population's rhythm, and removes only that
agreement. Neighbouring cycles are not compared, since one session can straddle them.
"""

from dataclasses import dataclass

import numpy as np

from bench.clock import FIRST_MONDAY, phase

PERMUTATIONS = 199
_MIN_AGREEMENT = 0.01
_MIN_PAIRS = 100


@dataclass(frozen=True)
class Rhythm:
    agreement: float
    """The mean correlation between two cycles of one user, on a scale from chance, 0, to 1."""
    p_value: float

    @property
    def found(self) -> bool:
        return self.p_value <= 0.01 and self.agreement >= _MIN_AGREEMENT


def own_rhythm(
    user: np.ndarray, local_time: np.ndarray, period: int, label: np.ndarray | None = None
) -> Rhythm | None:
    """Of activity, or of a label. None if too few users come back in later cycles."""
    if label is not None:
        user, local_time, label = (values[label >= 0] for values in (user, local_time, label))
    if not len(user):
        return None
    cycle = (local_time - FIRST_MONDAY) // period
    starts = np.flatnonzero(np.append(True, (np.diff(user) != 0) | (np.diff(cycle) != 0)))
    on_clock = np.exp(1j * phase(local_time, period))
    sizes = np.diff(starts, append=len(user))
    if label is not None:
        # Against the cycle's own rate, so that a drift in taste, met by a habit of visiting at
        # one hour, does not pass for a rhythm. A cycle with one class then says nothing.
        rates = np.add.reduceat(label, starts, dtype=np.float64) / sizes
        on_clock *= label - rates.repeat(sizes)
    vectors = np.add.reduceat(on_clock, starts) / sizes
    if label is not None:
        mixed = (rates > 0) & (rates < 1)
        vectors, starts = vectors[mixed], starts[mixed]
    if len(starts) < 2:
        return None
    vectors = (vectors - vectors.mean()).astype(np.complex64)
    user, cycle = user[starts], cycle[starts]
    firsts = np.flatnonzero(np.append(True, np.diff(user) != 0))
    adjacent = ((np.diff(user) == 0) & (np.diff(cycle) == 1)).astype(np.float32)
    counts = np.diff(firsts, append=len(user))
    pairs = int((counts * (counts - 1)).sum()) - 2 * int(adjacent.sum())
    energy = float(np.vdot(vectors, vectors).real)
    if pairs < _MIN_PAIRS or energy < 1e-6:
        return None

    partners = (counts - 1).repeat(counts) - np.append(adjacent, 0) - np.append(0, adjacent)
    partners = partners.astype(np.float32)

    def agreement(z: np.ndarray) -> float:
        totals = np.add.reduceat(z, firsts)
        of_neighbours = 2 * np.vdot(z[:-1] * adjacent, z[1:]).real
        products = np.vdot(totals, totals).real - energy - of_neighbours
        # Each vector counts once per partner here too, or a few long histories could give over 1.
        return float(products / max(1e-12, np.vdot(z * partners, z).real))

    rng = np.random.default_rng(0)
    chance = np.array([agreement(rng.permutation(vectors)) for _ in range(PERMUTATIONS)])
    seen = agreement(vectors)
    expected = float(chance.mean())
    beyond_chance = max(-1.0, min(1.0, (seen - expected) / max(1e-6, 1 - expected)))
    return Rhythm(beyond_chance, (1 + int((chance >= seen).sum())) / (1 + PERMUTATIONS))
