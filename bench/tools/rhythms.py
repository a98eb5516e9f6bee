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
    """The result of a permutation test for a personal rhythm."""

    agreement: float
    """The mean correlation between two cycles of one user. Chance gives 0, and the most is 1."""
    p_value: float

    @property
    def found(self) -> bool:
        """Whether the agreement is both significant and large enough to count as a rhythm."""
        return self.p_value <= 0.01 and self.agreement >= _MIN_AGREEMENT


def own_rhythm(
    user: np.ndarray, local_time: np.ndarray, period: int, label: np.ndarray | None = None
) -> Rhythm | None:
    """Test whether each user's activity, or a label, has that user's own rhythm with this period.

    The events must be sorted by user and then by time, and the period is in seconds. A negative
    label is missing. Return None if too few users come back in later cycles.
    """
    if label is not None:
        is_labelled = label >= 0
        user = user[is_labelled]
        local_time = local_time[is_labelled]
        label = label[is_labelled]
    if not len(user):
        return None
    cycle = (local_time - FIRST_MONDAY) // period
    vectors, starts = _cycle_vectors(user, cycle, phase(local_time, period), label)
    if len(starts) < 2:
        return None
    centred = (vectors - vectors.mean()).astype(np.complex64)
    return _permutation_test(centred, user[starts], cycle[starts])


def _cycle_vectors(
    user: np.ndarray, cycle: np.ndarray, angle: np.ndarray, label: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a complex number for each cycle of each user, and the index of its first event.

    The number is the mean of exp(i * angle) over the cycle's events. With a label, each event is
    weighted by its label minus the cycle's mean label, and cycles with one class are left out.
    """
    starts = np.flatnonzero(np.append(True, (np.diff(user) != 0) | (np.diff(cycle) != 0)))
    sizes = np.diff(starts, append=len(user))
    on_clock = np.exp(1j * angle)
    if label is None:
        return np.add.reduceat(on_clock, starts) / sizes, starts
    # The cycle's own rate is subtracted. Otherwise a drift in taste, together with a habit of
    # visiting at one hour, would pass for a rhythm.
    rates = np.add.reduceat(label, starts, dtype=np.float64) / sizes
    on_clock *= label - rates.repeat(sizes)
    vectors = np.add.reduceat(on_clock, starts) / sizes
    has_both_classes = (rates > 0) & (rates < 1)
    return vectors[has_both_classes], starts[has_both_classes]


def _permutation_test(vectors: np.ndarray, user: np.ndarray, cycle: np.ndarray) -> Rhythm | None:
    """Test whether the vectors of one user's cycles agree more than shuffled vectors do.

    Pairs of neighbouring cycles are left out. Return None if there are too few pairs, or if the
    vectors are all close to zero.
    """
    firsts = np.flatnonzero(np.append(True, np.diff(user) != 0))
    adjacent = ((np.diff(user) == 0) & (np.diff(cycle) == 1)).astype(np.float32)
    counts = np.diff(firsts, append=len(user))
    pairs = int((counts * (counts - 1)).sum()) - 2 * int(adjacent.sum())
    energy = float(np.vdot(vectors, vectors).real)
    if pairs < _MIN_PAIRS or energy < 1e-6:
        return None

    # For each vector, this is the number of vectors that it is compared with.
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
