"""Each table's picture, and its file, which is drawn again only once it is stale."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from bench.analysis.ablation import Ablation
from bench.analysis.leaderboard import Leaderboard
from bench.analysis.tuning import Tuning
from bench.report.names import file_stem
from bench.storage import atomic, digest
from bench.store.records import Finding, RunRecord

DRAWING_VERSION = 2
"""Goes up when the same results would give another picture."""
_STAMP = "clockwise-content"


@dataclass(frozen=True)
class Picture:
    stem: str
    content: object
    """All that it is drawn from, as plain data."""
    draw: Callable[[], bytes]
    """It imports Matplotlib, which is slow to, only when called."""

    def path(self, out: Path) -> Path:
        return out / "plots" / f"{self.stem}.png"

    def saved(self, out: Path) -> Path:
        path, stamp = self.path(out), digest(DRAWING_VERSION, self.content)
        with suppress(OSError), Image.open(path) as image:
            if image.info.get(_STAMP) == stamp:
                return path
        drawn = self.draw()
        about = PngInfo()
        about.add_text(_STAMP, stamp)
        with Image.open(io.BytesIO(drawn)) as image, atomic(path) as stream:
            # A plot has few colours, and a palette makes its file a third of the size.
            small = image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
            small.save(stream, "png", pnginfo=about)
        return path


def leaderboard_picture(board: Leaderboard) -> Picture:
    content = board.name.title, board.baseline, _versions(board.records)
    stem = file_stem(board.setup.stem, board.setup.id)

    def draw() -> bytes:
        from bench.report.plots import board_plot

        return board_plot(board)

    return Picture(stem, content, draw)


def ablation_picture(ablation: Ablation) -> Picture:
    arms = [_versions(board.records) for board in ablation.arms.values()]
    content = ablation.title, ablation.first.baseline, ablation.encodings, arms
    stem = file_stem(f"study {ablation.study.name} {ablation.first.setup.stem}", ablation.id)

    def draw() -> bytes:
        from bench.report.plots import ablation_plot

        return ablation_plot(ablation)

    return Picture(stem, content, draw)


def tuning_picture(tuning: Tuning) -> Picture:
    content = tuning.title, [_versions(search.trials) for search in tuning.searches.values()]
    stem = file_stem(f"tuning {tuning.setup.stem}", tuning.setup.id)

    def draw() -> bytes:
        from bench.report.plots import tuning_plot

        return tuning_plot(tuning)

    return Picture(stem, content, draw)


def probe_picture(probe: Finding) -> Picture:
    content = probe.content
    stem = file_stem(content["title"], content["run_id"])

    def draw() -> bytes:
        from bench.report.probe_plot import probe_plot

        return probe_plot(content)

    return Picture(stem, (content["title"], probe.created), draw)


def audit_picture(audit: dict[str, Any]) -> Picture:
    stem = file_stem(f"audit {audit['name']}", audit["fingerprint"])
    content = audit["name"], audit["fingerprint"]

    def draw() -> bytes:
        from bench.report.plots import audit_plot

        return audit_plot(audit)

    return Picture(stem, content, draw)


def _versions(records: list[RunRecord]) -> list[tuple[str, float]]:
    return [(record.id, record.created) for record in records]
