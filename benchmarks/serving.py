"""Many requests at once, beside one at a time: python -m benchmarks.serving"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import bench
from bench.data.load import rows_of

ROUNDS, CANDIDATES = 3, 1000


def milliseconds(*actions: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """Medians over rounds in which the actions take turns."""

    def timed(action: Callable[[], object]) -> float:
        started = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - started)

    times = [list(map(timed, actions)) for _ in range(rounds)]
    return [round(statistics.median(column), 1) for column in zip(*times, strict=True)]


def exported(encoding: str, task: str) -> bench.ExportedModel:
    with tempfile.TemporaryDirectory() as folder:
        to, settings = Path(folder, "model"), {"epochs": 1}
        bench.export("ml-100k", encoding, task, to=to, out=folder, settings=settings, rivals="none")
        return bench.load_model(to)


def measure(encoding: str, events: pd.DataFrame) -> dict[str, object]:
    ranker, predictor = exported(encoding, "next-item"), exported(encoding, "engagement")
    histories, now = [rows for _, rows in events.groupby("user")], events["time"].max() + 60
    loop, at_once = milliseconds(
        lambda: [ranker.recommend(history, now) for history in histories],
        lambda: ranker.recommend_all(events, now),
    )
    one, many = milliseconds(
        lambda: predictor.predict(histories[0], [1], now),
        lambda: predictor.predict(histories[0], np.arange(1, CANDIDATES + 1), now),
        rounds=20 * ROUNDS,
    )
    ranking = {"users": len(histories), "loop_ms": loop, "recommend_all_ms": at_once}
    return {"encoding": encoding, **ranking, "one_candidate_ms": one, "all_candidates_ms": many}


def main() -> None:
    torch.set_num_threads(1)
    path = rows_of("ml-100k")
    assert isinstance(path, Path)
    rows = [line.split("\t") for line in bench.text_lines(path) if line[0].isdigit()]
    events = (
        pd.DataFrame(rows, columns=["user", "item", "rating", "time"]).astype(float).astype(int)
    )
    for encoding in ("rope", "siren-rope", "fade-rope-gap"):
        print(json.dumps(measure(encoding, events)), flush=True)


if __name__ == "__main__":
    main()
