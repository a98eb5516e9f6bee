"""The tables about the harness itself: its calibration, its statistics and its speed."""

import json

from bench.grouping import grouped
from bench.report.capacity_table import capacity_table
from bench.report.kernel_tables import KernelRow, kernel_rows
from benchmarks.reference.claims import ROPE, SIREN
from benchmarks.reference.evidence import DataTask, Evidence, grid
from benchmarks.reference.plan import BEAUTY, MOVIES

_PUBLISHED = {BEAUTY: (0.0531, 0.0921), MOVIES: (0.086, 0.167)}
"""NDCG@10 and HR@10; the sources are in docs/protocol.md."""


def calibration(evidence: Evidence) -> str:
    ours = {
        board.name.dataset: row.finished[0].metrics
        for board in evidence.tables.leaderboards
        for row in board.rows
        if board.setup.settings.split == "leave-one-out" and row.method == "learned"
    }
    lines = [(name, "", ours[name]) for name in _PUBLISHED]
    lines += [(MOVIES, each["variant"], each) for each in evidence.output_lines("leak-check.jsonl")]
    rows = []
    for name, variant, metrics in lines:
        ndcg, hits = (metrics[key] or 0.0 for key in ("ndcg_at_10", "hr_at_10"))
        their_ndcg, their_hits = _PUBLISHED[name]
        rows.append([
            f"`{name}`", variant, f"{ndcg:.4f}", str(their_ndcg), f"{ndcg / their_ndcg:.0%}",
            f"{hits:.4f}", str(their_hits),
        ])  # fmt: skip
    columns = ["data", "variant", "NDCG@10", "published", "share", "HR@10", "published"]
    return grid(columns, rows)


def inventory(evidence: Evidence) -> str:
    rows = []
    for (dataset, task), boards in grouped(
        evidence.tables.leaderboards, lambda board: (board.name.dataset, board.name.task)
    ).items():
        records = {r.id: r for b in boards for r in b.finished if not r.spec.is_rival}
        studies = (
            f"`{each.name}`"
            for each in evidence.tables.ablations
            if (each.first.name.dataset, each.first.name.task) == (dataset, task)
        )
        rows.append([
            f"`{dataset}`" + " (synthetic)" * boards[0].name.synthetic,
            task,
            str(len({record.spec.method for record in records.values()})),
            str(len(records)),
            ", ".join(sorted(studies)),
        ])  # fmt: skip
    return grid(["data", "task", "encodings", "runs", "studies"], rows)


def coverage(evidence: Evidence) -> str:
    rows = []
    for seeds, own in grouped(
        evidence.output_lines("intervals.jsonl"), lambda r: r["seeds"]
    ).items():
        covered, wrong = ([each[key] for each in own] for key in ("covered", "wrong"))
        rows.append([str(seeds), f"{min(covered):.1%} to {max(covered):.1%}", f"{max(wrong):.1%}"])
    columns = ["seeds", "intervals that cover the truth", "tables with a false verdict, at most"]
    return grid(columns, rows)


def _timings(evidence: Evidence, benchmark: str) -> list[KernelRow]:
    return [row for row in kernel_rows(evidence.tables.kernels) if row["benchmark"] == benchmark]


def rotation(evidence: Evidence) -> str:
    names, rows = ("eager", "complex", "compiled", "fused", "copy"), []
    both = (r for r in _timings(evidence, "rotation-learned") if r["pass"] == "forward+backward")
    for shape, own in grouped(both, lambda row: row["shape"]).items():
        by_name = {row["implementation"]: row for row in own}
        rows.append([
            shape.replace("x", " × "),
            *(f"{by_name[name]['median_ms']:.1f} ms" for name in names),
            f"{by_name['eager']['median_ms'] / by_name['fused']['median_ms']:.1f}",
            f"{by_name['fused']['ratio']:.2f}",
        ])  # fmt: skip
    ratios = ["`eager` over `fused`", "`fused` over `copy`, taking turns"]
    return grid(["B × H × S × D", *(f"`{name}`" for name in names), *ratios], rows)


def cost(evidence: Evidence) -> str:
    rows = []
    steps = (row for row in _timings(evidence, "step") if row["implementation"] == SIREN)
    for task, own in grouped(steps, lambda row: row["task"]).items():
        inference, training = sorted(own, key=lambda row: row["pass"])
        size = training["parameters"] / training["reference_parameters"]
        shares = (training["ratio"], inference["ratio"], size)
        rows.append([f"`paper` size, {task}", *(f"{share - 1:+.1%}" for share in shares)])
    for task in ("engagement", "next-item"):
        rope, siren = (evidence.required(DataTask(MOVIES, task), name) for name in (ROPE, SIREN))
        time = rope.mean("train_targets_per_s") / siren.mean("train_targets_per_s")
        size = siren.mean("parameters") / rope.mean("parameters")
        rows.append([f"`quick` size, {task}", f"{time - 1:+.0%}", "", f"{size - 1:+.0%}"])
    return grid(["model", "training time", "inference time", "parameters"], rows)


def peer(evidence: Evidence) -> str:
    found = json.loads(evidence.output("peer.json"))
    theirs, best = found["rectools"], found["clockwise_at_best_validation"]
    rows = [
        [
            f"RecTools {theirs['version']} as it ships",
            f"{theirs['targets_per_s']:,.0f}",
            f"{found['speed_ratio']:.2f}",
            f"{theirs['ndcg_at_10']:.4f} after {theirs['epochs']} epochs, "
            f"{theirs['seconds']:.0f} s",
        ],
        [
            "RecTools, allocator tuned",
            f"{found['rectools_allocator_tuned_targets_per_s']:,.0f}",
            f"{found['speed_ratio_allocator_tuned']:.2f}",
            "",
        ],
        [
            "Clockwise, `learned`",
            f"{found['clockwise_targets_per_s']:,.0f}",
            "",
            f"past RecTools' after {found['clockwise_seconds_to_rectools_ndcg']:.0f} s; "
            f"{best['test']:.4f} at its best validation epoch, {best['seconds']:.0f} s",
        ],
    ]
    return grid(["trainer", "targets/s", "Clockwise's multiple", "test NDCG@10"], rows)


def sweeps(evidence: Evidence) -> str:
    runs = (
        f"$ python -m benchmarks.sweeps {name}\n{evidence.output(f'{name}.txt')}"
        for name in ("jobs", "kills", "added")
    )
    return f"```text\n{''.join(runs)}```"


def _printed(script: str, evidence: Evidence, stem: str = "") -> str:
    output = evidence.output(f"{stem or script}.txt").strip()
    return f"```text\n$ python -m benchmarks.{script}\n{output}\n```"


def training(evidence: Evidence) -> str:
    on_avx2 = _printed("training", evidence, "training-avx2")
    return f"AVX-512:\n\n{_printed('training', evidence)}\n\nAVX2:\n\n{on_avx2}"


def long_windows(evidence: Evidence) -> str:
    return _printed("long_windows", evidence)


def serving(evidence: Evidence) -> str:
    return _printed("serving", evidence)


def coin_tosses(evidence: Evidence) -> str:
    return _printed("coin_tosses", evidence)


def portability(evidence: Evidence) -> str:
    lines = (line.split(": ") for line in evidence.output("portability.txt").splitlines())
    alike = grouped(lines, lambda line: line[1])
    rows = [[outcome, ", ".join(f"`{name}`" for name, _ in own)] for outcome, own in alike.items()]
    return "\n".join(f"- **{outcome}:** {names}" for outcome, names in rows)


def capacity(evidence: Evidence) -> str:
    return capacity_table(evidence.tables.capacities).grid()


def scale(evidence: Evidence) -> str:
    stages = {
        "read and prepare": "read_s",
        "split and window": "split_and_window_s",
        "audit": "audit_s",
        "total": "total_s",
        "reopen from the cache": "reopen_s",
    }
    rows = [
        [
            f"{line['events'] / 1e6:.1f} million",
            line["form"],
            *(
                f"{line[key]:.2f} s" if line[key] < 1 else f"{line[key]:.1f} s"
                for key in stages.values()
            ),
            f"{line['peak_gib']:.1f} GiB",
        ]
        for line in evidence.output_lines("scale.jsonl")
    ]
    return grid(["events", "as", *stages, "peak memory"], rows)
