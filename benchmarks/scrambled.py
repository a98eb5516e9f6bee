"""A test for leaks on real logs: python -m benchmarks.scrambled

Each log keeps its users and its times, but its labels or its items are drawn at random. Nothing can
then be predicted, so an encoding that beats chance has read its answer.
"""

import json
import tempfile
from typing import Any

import numpy as np
import pandas as pd

import bench
from bench.runner.resolve import resolve
from bench.tasks.next_item.metrics import ndcg
from benchmarks.reference.cases import LARGER_RANKING, LARGEST_GAINS, SEALED, Case
from benchmarks.reference.making import parse
from benchmarks.reference.plan import OURS, SIREN

_ONE_SEED: dict[str, Any] = {
    "profile": "suite",
    "seeds": 1,
    "rivals": "none",
    "settings": {"time_unit": "us"},
}


def scrambled(case: Case) -> tuple[pd.DataFrame, float]:
    """The log with random answers, and the score of chance."""
    (table,) = resolve(parse(f"run --datasets {case.dataset} --tasks {case.task}")).tables
    log, rng = table.data.log, np.random.default_rng(0)
    events = pd.DataFrame({"user": log.user, "item": log.item, "time": log.micros})
    if case.task == "engagement":
        return events.assign(click=rng.random(len(log)) < log.labels.mean()), 1.0
    items = int(log.item.max()) + 1
    chance = ndcg(np.arange(1, items + 1), 10).mean()
    return events.assign(item=rng.integers(items, size=len(log))), float(chance)


if __name__ == "__main__":
    for case in [*SEALED, *LARGEST_GAINS, LARGER_RANKING]:
        events, chance = scrambled(case)
        with tempfile.TemporaryDirectory() as out:
            board = bench.run(events, [SIREN, OURS], case.task, out=out, **_ONE_SEED)
        means = board[board.metric == case.metric].set_index("encoding")["mean"]
        scores = {"chance": chance} | {name: means[name] for name in (SIREN, OURS)}
        line = {"dataset": case.dataset, "metric": case.heading, "scores": scores}
        print(json.dumps(line), flush=True)
