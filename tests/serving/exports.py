"""A small synthetic feed, and models exported from it."""

import numpy as np
import pytest

from bench.cli.main import main
from tests.logs import SMALL, event_frame


def events(repeats=True):
    """Histories are longer than the window, and have pages and fractions of a second."""
    frame, rng = event_frame(30, 40, items=20 if repeats else 90), np.random.default_rng(0)
    time = frame.time + 0.25
    frame["time"] = time.mask(frame.index % 5 == 1, time.shift() + 0.125)
    late = frame.time > frame.time.quantile(0.95)
    frame["item"] = frame.item.mask(late & (frame.index % 3 == 0), "new")
    return frame.assign(
        price=rng.normal(size=len(frame)).round(2), device=rng.choice(["a", "b"], len(frame))
    )


def export(folder, frame, task, encoding, *options):
    frame.to_csv(folder / "log.csv", index=False)
    command = ["export", "--datasets", folder / "log.csv", "--tasks", task, "--encodings", encoding]
    command += [*SMALL, *options, *["--rivals", "none"] * ("--rivals" not in options)]
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, [*command, "--out", folder / "out", "--to", folder / "model"])))
    assert ended.value.code == 0
    return folder / "model"
