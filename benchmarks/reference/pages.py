"""The measured tables in the README and docs, each between two comments that name it."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks.reference import (
    ROOT,
    calibration,
    claims,
    declared,
    harness,
    learned,
    ranking,
    sizes,
    sources,
    speed,
    transfer,
)
from benchmarks.reference.evidence import Evidence

BLOCK = re.compile(r"<!-- measured: (\w+) -->\n.*?<!-- end -->", re.DOTALL)
MeasuredTable = Callable[[Evidence], str]
_MEASURED: tuple[MeasuredTable, ...] = (
    *(declared.declared_tests, sources.by_log, sources.leaders, sources.query_time),
    *(claims.per_label, claims.at_paper_size, claims.paper_ablation),
    *(learned.learned, learned.learned_on_controls),
    *(ranking.overall_ranking, ranking.other_encodings),
    *(ranking.alternatives, ranking.ours_against, ranking.against_variants),
    *(transfer.backbones, sizes.sizes),
    *(harness.scrambled, harness.scrambled_within_pages, harness.inventory),
    *(harness.coverage, harness.overall, harness.overall_power, harness.coin_tosses),
    *(harness.controls, harness.portability, harness.capacity),
    *(calibration.calibration, calibration.counting),
    *(speed.rotation, speed.cost, speed.peer, speed.peer_defaults, speed.sweeps, speed.scale),
    *(speed.serving, speed.long_windows, speed.live_counts, speed.rectools_example),
)
TABLES = {table.__name__: table for table in _MEASURED}


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def refreshed_pages(evidence: Evidence) -> dict[Path, str]:
    """Return each page's text, with its measured tables as the records now give them."""

    @cache
    def block(name: str) -> str:
        text = TABLES[name](evidence)
        return f"<!-- measured: {name} -->\n{text}\n<!-- end -->"

    return {
        path: BLOCK.sub(lambda found: block(found[1]), path.read_text(encoding="utf-8"))
        for path in pages()
    }
