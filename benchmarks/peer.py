"""Next-item training beside RecTools' SASRec: same data, split, model size, loss and thread.

python -m venv .venv-rectools
.venv-rectools/bin/pip install -c constraints.txt -r benchmarks/rectools.txt
python -m benchmarks.peer .venv-rectools/bin/python
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from bench import encoding_class
from bench.data.load import load
from bench.data.options import ReadOptions
from bench.data.split import PARTS, Split
from bench.nn.torch_state import torch_state
from bench.records.setup import Settings
from bench.runner.environment import KEEP_MEMORY, describe_environment, process_environment
from bench.runner.training import Trainer
from bench.tasks.next_item.task import NextItem

SETTINGS = Settings(
    d_model=64,
    feed_forward=1,
    dropout=0.2,
    batch_size=128,
    backbone="plain",
    split="leave-one-out",
)
EPOCHS, PEER_EPOCHS, PEER_TUNED_EPOCHS = 25, 80, 10
CPU = torch.device("cpu")


def split() -> Split:
    log = load("ml-100k", ReadOptions(ties="file")).log
    return NextItem.hiding(Split.of(log, "leave-one-out"), False, True)


def ours() -> dict[str, Any]:
    """Test NDCG is traced per epoch to time the crossing; validation alone picks the result."""
    task, trace, seconds = NextItem(split()), [], 0.0
    with torch_state(threads=1):
        trainer = Trainer(task, encoding_class("learned"), SETTINGS, 0, CPU)
        for _ in range(EPOCHS):
            started = time.perf_counter()
            list(trainer.stretches())
            seconds += time.perf_counter() - started
            with trainer.using(trainer.progress.mean_weights):
                scores = (task.score(*trainer.predict(part)) for part in PARTS[1:])
                valid, test = (each.metrics["ndcg_at_10"] or 0.0 for each in scores)
            trace.append({"seconds": seconds, "valid": valid, "test": test})
    return {"targets_per_s": trainer.progress.targets / seconds, "trace": trace}


def result_of(command: list[str], environment: dict[str, str]) -> Any:
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def compare(peer_python: str) -> dict[str, Any]:
    data = split()
    every = np.arange(len(data.log))
    events = pd.DataFrame(
        {"user_id": data.log.user_of(every), "item_id": data.log.item, "part": ""}
    )
    for part in PARTS:
        events.loc[data.events(part), "part"] = part
    tuned = process_environment(threads=1)
    as_shipped = {name: value for name, value in tuned.items() if name not in KEEP_MEMORY}
    with tempfile.TemporaryDirectory() as folder:
        events.to_csv(path := os.fspath(Path(folder, "events.csv")), index=False)
        peer = [peer_python, str(Path(__file__).with_name("peer_rectools.py")), path]
        own = result_of([sys.executable, "-m", "benchmarks.peer", "--ours"], tuned)
        peer_tuned = result_of([*peer, str(PEER_TUNED_EPOCHS)], tuned)
        shipped = result_of([*peer, str(PEER_EPOCHS)], as_shipped)
    crossing = next(
        (e["seconds"] for e in own["trace"] if e["test"] >= shipped["ndcg_at_10"]), None
    )
    return {
        "environment": describe_environment(CPU),
        "rectools": shipped,
        "rectools_allocator_tuned_targets_per_s": peer_tuned["targets_per_s"],
        "clockwise_targets_per_s": own["targets_per_s"],
        "clockwise_at_best_validation": max(own["trace"], key=lambda epoch: epoch["valid"]),
        "clockwise_seconds_to_rectools_ndcg": crossing,
        "speed_ratio": own["targets_per_s"] / shipped["targets_per_s"],
        "speed_ratio_allocator_tuned": own["targets_per_s"] / peer_tuned["targets_per_s"],
        "time_ratio": crossing and crossing / shipped["seconds"],
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(
        json.dumps(ours())
        if sys.argv[1] == "--ours"
        else json.dumps(compare(sys.argv[1]), indent=1)
    )
