"""Whether the gains hold at other widths, windows and sizes of data, as a table and a picture."""

from matplotlib.figure import Figure

from bench.errors import InputError
from bench.results.leaderboard import Leaderboard
from bench.results.studies import Ablation
from bench.views.plots import Picture, draw_curves
from benchmarks.reference.evidence import MAKE, RIVAL_COLUMN, Evidence, grid, quoted
from benchmarks.reference.plan import CURVES, OURS, ROPE, SIREN, WITH_CURVES

_COMPARED = ("hstu-bias", SIREN, OURS)


def sizes(evidence: Evidence) -> str:
    """Return the table of the scores and gains at both ends of each curve."""
    rows = []
    for log in WITH_CURVES:
        for place, name in enumerate(CURVES):
            rows.append(["" if place else f"`{log}`", *ends_of(evidence.study(name, log))])
    columns = ["log", "setting", f"`{ROPE}`, NDCG@10", *quoted(*_COMPARED), RIVAL_COLUMN]
    return grid(columns, rows)


def ends_of(study: Ablation) -> list[str]:
    """Return one row's cells, each with its value at the smallest and at the largest setting."""
    (smallest, first), *_, (largest, last) = study.along_curve
    pairs = zip(_cells(first), _cells(last), strict=True)
    setting = f"{CURVES[study.name]}, {smallest:g} → {largest:g}"
    return [setting, *(" → ".join(pair) for pair in pairs)]


def _cells(board: Leaderboard) -> list[str]:
    """Return the baseline's score, and the gains of the other encodings and the strongest rival."""
    cells = [f"{board.cells[ROPE].value.mean:.4f}"]
    for name in (*_COMPARED, board.rivals[0].method):
        cell = board.cells.get(name)
        if not (cell and cell.gain):
            raise InputError(f"The table {board.name.title} lacks runs of {name}. {MAKE}")
        cells.append(f"{cell.gain.mean:+z.1%}")
    return cells


def curves(evidence: Evidence) -> Picture:
    """Return the picture with a row of panels for each log, and a column for each setting."""
    studies = [[evidence.study(name, log) for name in CURVES] for log in WITH_CURVES]
    boards = (board for row in studies for study in row for board in study.arms.values())
    runs = sorted(record.id for board in boards for record in board.records)
    return Picture("curves", runs, lambda: _draw(studies))


def _draw(studies: list[list[Ablation]]) -> Figure:
    figure = Figure(figsize=(10, 7))
    panels = figure.subplots(len(studies), len(CURVES), sharex="col", sharey="row")
    for row, on_log in zip(panels, studies, strict=True):
        row[0].set_ylabel(on_log[0].first.name.dataset_title)
        for axes, study in zip(row, on_log, strict=True):
            draw_curves(axes, study)
    for axes, setting in zip(panels[-1], CURVES.values(), strict=True):
        axes.set_xlabel(setting)
    figure.supylabel(f"gain in NDCG@10 over {ROPE}, with its 95% band", fontsize=10)
    lines, names = panels[0][0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside upper center", ncols=len(names))
    return figure
