"""Saying before training that a split would leave little to test on, and which would not."""

from dataclasses import replace
from typing import get_args

from bench.data.events import EventLog
from bench.data.load import Data
from bench.data.split import SplitKind
from bench.experiment.training import TASK_CLASSES
from bench.store.settings import Settings


def kept_share(log: EventLog, task: str, settings: Settings) -> float | None:
    """Of the test events, those that can be scored; None if there are no test events."""
    splits = [split for split in settings.splits_of(log) if split.size("train")]
    total = sum(split.size("test") for split in splits)
    kept = sum(len(TASK_CLASSES[task](split).targets("test")) for split in splits)
    return kept / total if total else None


def dropped_targets_warning(data: Data, task: str, settings: Settings) -> str:
    kept = kept_share(data.log, task, settings)
    if kept is None or kept >= 0.5:
        return ""
    others = []
    for kind in get_args(SplitKind):
        if kind != settings.split:
            share = kept_share(data.log, task, replace(settings, split=kind)) or 0
            others.append(f"--set split={kind} would keep {share:.0%}")
    return (
        f"Warning: on {data.name}, split={settings.split} keeps only {kept:.0%} of the {task} "
        f"targets; the rest are unseen in training or have no history. {', and '.join(others)}. "
        "Under leave-one-out, an encoding can learn what was popular at test time."
    )
