"""Writes `metrics.json`: the test metrics of tiny seeded runs on this folder's synthetic logs.

Run it in this folder whenever `PROTOCOL_VERSION` goes up, and read the difference.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

SMALL = "--set epochs=2 --set d_model=16 --set max_length=10"
REPEATS = f"--datasets repeats.csv {SMALL} --set time_is=start"
WALKS = f"--datasets synthetic.csv {SMALL} --rivals smoothed-rates,popularity,markov"
PLAIN = f"{WALKS} --set backbone=plain"
PINNED = [
    f"{REPEATS} --encodings rope,siren-rope,fade-rope,fox,shaw",
    f"{REPEATS} --encodings siren-rope --set placebo=gaps --rivals none",
    f"{REPEATS} --encodings rope --set backbone=hstu --rivals none",
    f"{WALKS} --encodings rope,hstu-bias --set split=leave-one-out",
    f"{PLAIN} --encodings rope,siren-rope,hstu-bias,learned,tisasrec,spectral-rope",
    f"{PLAIN} --encodings siren-rope --set split=leave-one-out --set ties=file",
    f"{PLAIN} --encodings siren-rope --set placebo=order",
    f"{PLAIN} --encodings rope --tasks next-item --set negatives=8 --set test_length=20",
]


def metrics_of(options):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "bench", "run", *options.split(), "--out", out]
        subprocess.run(command, check=True)
        rows = pd.read_csv(f"{out}/runs.csv").query("metric != 'train_targets_per_s'")
    return {f"{row.task} {row.encoding} {row.metric}": row.value for row in rows.itertuples()}


if __name__ == "__main__":
    pinned = {options: metrics_of(options) for options in PINNED}
    Path("metrics.json").write_text(json.dumps(pinned, indent=1) + "\n")
