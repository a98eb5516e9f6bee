"""Which timings to take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench.errors import unknown

TABLES = ("rotation", "attention", "step")
PASSES = ("forward", "forward+backward")
ROTATIONS = ("eager", "complex", "compiled", "fused", "copy")
ROTATION_SHAPES = ((256, 4, 50, 32), (4, 4, 1024, 128))
ATTENTION_SHAPES = ((64, 4, 50, 32), (16, 4, 200, 32), (2, 4, 1024, 32))
STEP_SHAPE = (256, 4, 50, 32)
"""The paper's: batch 256, width 128, 4 heads, length 50."""


@dataclass(frozen=True)
class Timing:
    benchmark: str
    implementation: str
    shape: tuple[int, ...]
    """(B, H, S, D)."""
    backward: bool
    dtype: str = "float32"
    task: str = ""


def plan(
    tables: Sequence[str], encodings: Sequence[str], tasks: Sequence[str], dtype: str, short: bool
) -> list[Timing]:
    """The short plan leaves out what takes minutes: compiling, long windows and whole steps."""
    for table in tables:
        if table not in TABLES:
            raise unknown("kernel table", table, TABLES)
    rows: list[tuple[str, Sequence[str], Sequence[tuple[int, ...]], str]] = []
    if "rotation" in tables:
        names = [name for name in ROTATIONS if not (short and name == "compiled")]
        shapes = ROTATION_SHAPES[: 1 if short else None]
        rows += [(f"rotation-{angles}", names, shapes, "") for angles in ("fixed", "learned")]
    if "attention" in tables:
        rows.append(("attention", encodings, ATTENTION_SHAPES[: 1 if short else None], ""))
    if "step" in tables and not (short and len(tables) > 1):
        rows += [("step", encodings, [STEP_SHAPE], task) for task in tasks]
    return [
        Timing(benchmark, name, shape, backward, dtype, task)
        for benchmark, names, shapes, task in rows
        for shape in shapes
        for backward in (False, True)
        for name in names
    ]


@dataclass(frozen=True)
class Case:
    run: Callable[[], object]
    facts: dict[str, object]
    """Further columns of its row."""
