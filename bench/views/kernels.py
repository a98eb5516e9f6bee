"""Kernel timings as tables, and as MLflow's experiment."""

from collections.abc import Iterator
from typing import Any

from bench.grouping import grouped
from bench.records.findings import KernelTimings
from bench.results.tables import Tables
from bench.storage import digest
from bench.views.chapter import Chapter, Exhibit
from bench.views.files import pages
from bench.views.numbers import number
from bench.views.table import Table, csv_text
from bench.views.tracking.entries import MAIN_VIEW, Entry, View, view_state

KERNEL_COLUMNS = (
    *("benchmark", "implementation", "shape", "dtype", "device", "pass"),
    *("median_ms", "iqr_ms", "tokens_per_s", "gb_per_s", "reference", "ratio", "backend", "task"),
    *("peak_mb", "fused_attention", "parameters", "threads", "rounds", "set_up_s", "hardware"),
    "paired_ratio",
    "kernels",
)
_TABLE_KEY = ("benchmark", "task", "shape", "dtype", "hardware", "threads", "kernels")
_EXPERIMENT = "kernels"
_VIEW_KEY = ("benchmark", "task", "shape", "dtype", "pass", "hardware", "threads", "kernels")

KernelRow = dict[str, Any]


def kernel_rows(findings: list[KernelTimings]) -> list[KernelRow]:
    """Return the rows of `kernels.csv`: the newest timing of each case on each kind of machine."""
    rows = {}
    for finding in findings:
        where = finding.environment
        machine = where["cpu"] if where["device"] == "cpu" else where["device"]
        for timing in finding.rows:
            row = {name: value for name, value in vars(timing).items() if value is not None}
            row["pass"] = row.pop("passes")
            row["hardware"] = f"{machine}, torch {where['torch']}"
            row["kernels"] = where.get("kernels", "")
            rows[(*(row[key] for key in _TABLE_KEY), row["implementation"], row["pass"])] = row
    for key, row in rows.items():
        if "ratio" in row:  # as stored, it is the median over rounds that took turns
            reference = rows.get((*key[:-2], row["reference"], row["pass"]))
            row["paired_ratio"] = 1.0 if reference is row else row["ratio"]
            row["ratio"] = row["median_ms"] / reference["median_ms"] if reference else row["ratio"]
    return list(rows.values())


def kernel_tables(rows: list[KernelRow]) -> Iterator[Table]:
    for key, group in grouped(rows, lambda row: tuple(row[key] for key in _TABLE_KEY)).items():
        benchmark, task, shape, dtype, hardware, threads, kernels = key
        if kernels:
            hardware += f", BENCH_KERNELS={kernels}"
        lines = list(map(_line, grouped(group, lambda row: row["implementation"]).values()))
        columns = list(dict.fromkeys(column for line in lines for column in line))
        notes = [f"{hardware}, {threads} thread(s). Medians, ± half the interquartile range."]
        reference = group[0].get("reference")
        if benchmark == "step":
            notes.append(
                f"× is a median over {reference}'s. “In turns” is from rounds that alternate with "
                f"{reference}'s, and so holds while the machine's speed drifts."
            )
        elif benchmark != "attention":
            notes.append("copy moves the same bytes and computes nothing: it is the limit.")
        title = " · ".join(filter(None, (benchmark, task, f"B×H×S×D = {shape}", dtype)))
        yield Table(title, columns, [[line.get(c, "") for c in columns] for line in lines], notes)


def _line(passes: list[KernelRow]) -> dict[str, str]:
    """One implementation. Throughput and memory are of forward + backward."""
    passes = sorted(passes, key=lambda row: row["pass"])
    last = passes[-1]
    step = last["benchmark"] == "step"
    backend = f" ({last['backend']})" if "backend" in last else ""
    line = {"implementation": last["implementation"] + backend}
    for row in passes:
        name = {"forward": "inference"}.get(row["pass"], "training") if step else row["pass"]
        line[f"{name} ms"] = f"{row['median_ms']:.2f} ± {row['iqr_ms'] / 2:.2f}"
        if step:
            line[f"{name} × {row['reference']}"] = f"{row['ratio']:.2f}"
            line[f"{name} in turns"] = f"{row['paired_ratio']:.2f}"
    line["tokens/s"] = f"{last['tokens_per_s']:,.0f}"
    if step:
        size = last["parameters"] / last["reference_parameters"]
        line[f"parameters × {last['reference']}"] = f"{size:.2f}"
    elif "gb_per_s" in last:
        line |= {
            "GB/s": f"{last['gb_per_s']:.1f}",
            f"{last['pass']} × copy": f"{last['ratio']:.2f}",
        }
    else:
        line["peak MB"] = number(last.get("peak_mb"), ".0f")
        line["fused attention"] = "yes" if last["fused_attention"] else "no"
    return line


def kernels_chapter(tables: Tables) -> Chapter:
    if not (rows := kernel_rows(tables.store.findings(KernelTimings))):
        return Chapter("Kernels")
    shown = list(kernel_tables(rows))
    files = {"kernels.csv": csv_text(KERNEL_COLUMNS, rows)} | pages("kernels", shown)
    texts = {"kernels.md": files["kernels.md"]}
    entries = [Entry(_EXPERIMENT, "tables", "tables", {"kind": "tables"}, texts=texts)]
    views: list[View] = []
    by_view = grouped(rows, lambda row: digest([row[key] for key in _VIEW_KEY]))
    for table, timings in by_view.items():
        entries += [_entry(row, table) for row in timings]
        words = (str(timings[0][key]) for key in _VIEW_KEY[:5] if timings[0][key])
        state = view_state("kernel", table, "tokens_per_s", False, ["median_ms", "ratio"], [])
        key = f"{MAIN_VIEW}-{table}" if views else MAIN_VIEW
        views.append(View(_EXPERIMENT, key, " · ".join([_EXPERIMENT, *words]), state))
    return Chapter("Kernels", files, list(map(Exhibit, shown)), entries=entries, views=views)


def _entry(row: KernelRow, table: str) -> Entry:
    metrics = {name: round(value, 3) for name, value in row.items() if isinstance(value, float)}
    tags = {name: value for name, value in row.items() if name not in metrics}
    tags |= {"kind": "kernel", "table_id": table}
    return Entry(_EXPERIMENT, f"kernel-{digest(row)}", row["implementation"], tags, metrics=metrics)
