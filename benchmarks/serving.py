"""`recommend` for a history of 50, beside its bare forward pass: python -m benchmarks.serving"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import bench

ROUNDS = 300


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def main() -> None:
    torch.set_num_threads(1)
    for encoding in ("rope", "fade-rope"):
        with tempfile.TemporaryDirectory() as folder:
            to, settings = Path(folder, "model"), {"epochs": 1}
            bench.export("ml-100k", encoding, "next-item", to=to, out=folder, settings=settings)
            print(f"{encoding}: {compare(bench.load_model(to))}")


def compare(model: bench.ExportedModel) -> str:
    start = model.encoding.dims.time_origin
    history = pd.DataFrame({"item": np.arange(1, 51), "time": start + 600 * np.arange(50)})
    now = start + bench.DAY
    inputs = model.inputs(history, now)
    bare = torch.inference_mode()(lambda: model.network(inputs))
    rounds = [
        (seconds(lambda: model.recommend(history, now)), seconds(bare)) for _ in range(ROUNDS)
    ]
    whole = statistics.median(first for first, _ in rounds)
    ratio = statistics.median(first / second for first, second in rounds)
    return f"recommend takes {1000 * whole:.1f} ms, {ratio:.2f}x its forward pass"


if __name__ == "__main__":
    main()
