"""What a rival is, and the registry of them. A rival is a predictor with no transformer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bench.data.item_rates import FOLDS, item_rates
from bench.data.split import Split
from bench.errors import unknown
from bench.plugins.registry import Class, Registry
from bench.tasks.metric import TASKS


@dataclass(frozen=True, eq=False)
class Events:
    """The whole log as NumPy arrays sorted by user and time. Events are named by their index.

    A prediction for event e may use the training events, and its user's `first[e]:visible[e]`.
    """

    user: np.ndarray
    item: np.ndarray
    """From 1 to `items`; 0 for an item that training has not seen."""
    time: np.ndarray
    """int64 Unix seconds."""
    local_time: np.ndarray
    request_time: np.ndarray
    """The time that a next-item prediction of each event may know."""
    labels: np.ndarray
    """`[events, labels]`, 0 or 1."""
    first: np.ndarray
    visible: np.ndarray
    train: np.ndarray
    """The training events."""
    valid: np.ndarray
    """The validation targets, on which settings may be chosen."""
    items: int
    excludes_seen: bool = False
    """Whether next-item leaves a user's earlier items out of the ranking."""
    features: np.ndarray | None = None
    """`[events, features]`, as in `Tokens.features`. At next-item a target's own are not known."""

    @cached_property
    def item_rate(self) -> np.ndarray:
        """`[events, labels]`: the item's smoothed rate in training. For a training event it leaves
        out a fifth of the users, the event's own among them."""
        train = self.train
        fold = np.full(len(self.user), FOLDS)
        fold[train] = self.user[train] % FOLDS
        rates = item_rates(self.item[train], self.labels[train], fold[train], self.items)
        rate: np.ndarray = rates[fold, self.item]
        return rate

    @classmethod
    def of(
        cls, split: Split, valid: np.ndarray, knows_request_time: bool, excludes_seen: bool
    ) -> "Events":
        """Copies, so that a rival cannot change what later runs see."""
        log = split.log
        every = np.arange(len(log))
        user = np.arange(log.users).repeat(np.diff(log.offsets))
        first = log.offsets[user]
        return cls(
            user=user,
            item=split.item(every),
            time=log.time[every],
            local_time=log.local_time(every),
            request_time=log.time[every if knows_request_time else np.maximum(every - 1, first)],
            labels=log.labels[every],
            first=first,
            visible=split.visible_end(every).astype(np.int64),
            train=split.events("train"),
            valid=valid.copy(),
            items=split.items,
            excludes_seen=excludes_seen,
            features=None if log.features is None else split.features(every),
        )


class Rival(ABC):
    """Fit in `__init__`, or raise `NotApplicable` there to stay out of a table."""

    task: ClassVar[str]
    clockless: ClassVar[str] = ""
    """For one that reads the clock, the name of the same rival without. Their difference is the
    log's time headroom."""

    def __init__(self, events: Events) -> None:
        self.events = events

    @abstractmethod
    def predict(self, targets: np.ndarray) -> np.ndarray:
        """`[targets, labels]` logits at engagement. At next-item, `[targets, items]` scores, in
        which column i is item i + 1."""


_BUILT_IN = ["bench.tasks.engagement.rivals", "bench.tasks.next_item.rivals"]
RIVALS: Registry[type[Rival]] = Registry("rival", "rivals", _BUILT_IN)


def register_rival(name: str) -> Callable[[Class], Class]:
    """Class decorator that puts a rival into every table of its task."""
    add = RIVALS.class_decorator(name, Rival)

    def register(cls: Any) -> Any:
        if hasattr(cls, "predict") and (task := getattr(cls, "task", "")) not in TASKS:
            raise unknown(f"task of the rival {name!r}:", task, TASKS)
        return add(cls)

    return register


def rivals_for(task: str) -> list[str]:
    return [name for name, rival in RIVALS.items() if rival.task == task]
