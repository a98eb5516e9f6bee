"""An ablation's results: compared with the baseline in each arm, and with the first arm."""

from dataclasses import dataclass
from functools import cached_property

from bench.records.records import Study
from bench.results.comparison import Comparison, compare, judge
from bench.results.leaderboard import Leaderboard
from bench.storage import digest


@dataclass(frozen=True, eq=False)
class Ablation:
    """One study on one data set and task."""

    study: Study
    arms: dict[str, Leaderboard]
    mark: str = ""
    """Tells it from a later study of the same name with other arms."""

    @property
    def id(self) -> str:
        return digest(self.study.name, [(arm, board.setup.id) for arm, board in self.arms.items()])

    @property
    def first_arm(self) -> str:
        return next(iter(self.arms))

    @property
    def first(self) -> Leaderboard:
        return self.arms[self.first_arm]

    @property
    def name(self) -> str:
        return self.study.name + self.mark

    @property
    def title(self) -> str:
        return f"Study {self.name}: {self.first.name.title}"

    @property
    def encodings(self) -> list[str]:
        """In the study's order."""
        present = [row.method for board in self.arms.values() for row in board.encodings]
        ordered = dict.fromkeys([*self.study.encodings, *present])
        return [name for name in ordered if name in present]

    @cached_property
    def changed(self) -> list[tuple[str, str]]:
        """Each encoding with each later arm that concerns it.

        Any other arm has an earlier one's very runs, which would only widen Holm's correction.
        """
        pairs = []
        seen = {row.variant for row in self.first.rows}
        for arm, board in list(self.arms.items())[1:]:
            for row in board.encodings:
                if self.first.row(row.method) and row.variant not in seen:
                    seen.add(row.variant)
                    pairs.append((row.method, arm))
        return pairs

    @cached_property
    def against_first_arm(self) -> dict[tuple[str, str], Comparison]:
        family = {}
        for encoding, arm in self.changed:
            row, reference = self.arms[arm].row(encoding), self.first.row(encoding)
            assert row and reference
            family[encoding, arm] = compare(row, reference, self.first.primary.name)
        return judge(family)
