"""Validation scores and CPU time on the suite's tables for design. It reads no test part.

python -m benchmarks.validation rope,siren-rope 0,1,2 [KEY=VALUE ...] [TASK] [DATASET ...]
"""

import json
import os
import sys
import time
from dataclasses import replace

import torch

from bench import encoding_class
from bench.data.load import load
from bench.data.options import ReadOptions
from bench.defaults import PROFILES
from bench.nn.native import build_kernels
from bench.nn.torch_state import torch_state
from bench.records.setup import Settings
from bench.sweep.overrides import Overrides
from bench.training.environment import process_environment
from bench.training.job import origin_tasks
from bench.training.trainer import Trainer

SUITE = PROFILES["suite"]


def main(encodings: str, seeds: str, *more: str) -> None:
    changes = Overrides.parse(dict(word.split("=") for word in more if "=" in word)).settings
    settings = replace(Settings.of_profile("suite"), **changes)
    named = {word for word in more if "=" not in word}
    build_kernels()
    for task_name, datasets in SUITE.tables.items():
        for dataset in datasets:
            is_named = named & set(SUITE.tables) <= {task_name} and (
                dataset in named or named <= set(SUITE.tables)
            )
            if not is_named:
                continue
            (task,) = origin_tasks(load(dataset, ReadOptions()).log, task_name, settings)
            for seed in map(int, seeds.split(",")):
                for name in encodings.split(","):
                    started = time.process_time()
                    with torch_state(threads=1):
                        trainer = Trainer(
                            task, encoding_class(name), settings, seed, torch.device("cpu")
                        )
                        trainer.fit()
                    progress = trainer.progress
                    line = {"dataset": dataset, "task": task_name, "encoding": name, "seed": seed}
                    line |= {
                        "window": settings.max_length,
                        "validation": round(progress.validation, 5),
                    }
                    line |= {
                        "epochs": progress.epoch,
                        "best_epoch": progress.best_epoch,
                        "steps": progress.steps,
                    }
                    line |= {"training_s": round(progress.training_seconds, 1)}
                    print(
                        json.dumps(line | {"cpu_s": round(time.process_time() - started, 1)}),
                        flush=True,
                    )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    if (as_a_worker := process_environment(threads=1)) != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, as_a_worker)
    main(*sys.argv[1:])
