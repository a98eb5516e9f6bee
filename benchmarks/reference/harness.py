"""The tables about the harness itself: its controls, its statistics and its encodings."""

from typing import Any

from bench.grouping import grouped
from bench.records.findings import Capacity
from bench.views.capacity import capacity_table
from benchmarks.reference.cases import FORGETTING, HIDDEN, NULL, RHYTHM, Case
from benchmarks.reference.evidence import RIVAL_COLUMN, Evidence, gains, grid
from benchmarks.reference.plan import ON_CONTROLS, RELU_BRANCH, ROPE, SINE_BRANCH

_FEWEST_TABLES = 4


def controls(evidence: Evidence) -> str:
    """Return the table of the encodings' scores on the synthetic logs with planted signals."""
    lines = [(case, name) for case in (RHYTHM, NULL, FORGETTING, HIDDEN) for name in ON_CONTROLS]
    lines += [(HIDDEN, SINE_BRANCH), (HIDDEN, RELU_BRANCH)]
    found = gains({(case, name): evidence.compare(case, name, ROPE) for case, name in lines})
    rows = []
    for (case, name), gain in found.items():
        rope, row = evidence.required(case, ROPE), evidence.required(case, name)
        values = [sample.value for sample in row.by_seed("ne").values()]
        of_data = [
            evidence.name(case),
            f"{rope.mean('oracle_ne'):.4f}",
            evidence.rival_cell(case),
            evidence.value(case, ROPE),
        ]
        score = f"{row.mean('ne'):.4f} ({min(values):.2f} to {max(values):.2f})"
        rows.append(
            [
                *(cell if name == ON_CONTROLS[0] else "" for cell in of_data),
                f"`{name}`",
                score,
                gain,
            ]
        )
    columns = ["data", "oracle", RIVAL_COLUMN, f"`{ROPE}`", "encoding"]
    return grid([*columns, "NE (range over seeds)", f"gain over `{ROPE}`"], rows)


def scrambled(evidence: Evidence) -> str:
    """Return the table of the scores on real logs whose answers were drawn at random."""
    return _scores_of_script(evidence, "scrambled.jsonl")


def scrambled_within_pages(evidence: Evidence) -> str:
    """Return the table of the scores on real logs whose labels were shuffled within each page."""
    return _scores_of_script(evidence, "scrambled-within-pages.jsonl")


def _scores_of_script(evidence: Evidence, file: str) -> str:
    """Return a table of what `benchmarks.scrambled` printed into this file."""
    lines = sorted(evidence.output_lines(file), key=lambda line: line["task"], reverse=True)
    rows = [
        [
            f"`{line['dataset']}`",
            Case(line["dataset"], line["task"]).heading,
            *(f"{score:.4f}" for score in line["scores"].values()),
        ]
        for line in lines
    ]
    names = [name if name == "chance" else f"`{name}`" for name in lines[0]["scores"]]
    return grid(["users and times of", "metric", *names], rows)


def inventory(evidence: Evidence) -> str:
    """Return the table of how many tables, encodings, seeds and runs each large set-up has."""
    rows = []
    by_setup = grouped(evidence.tables.leaderboards, lambda b: (b.name.setup_title, b.name.task))
    for (setup, task), boards in sorted(by_setup.items()):
        if len(boards) < _FEWEST_TABLES:
            continue
        runs = [r for board in boards for r in board.finished if not r.spec.is_rival]
        counts = [
            len(boards),
            len({record.spec.method for record in runs}),
            min(len(board.seeds) for board in boards),
            len(runs),
        ]
        rows.append([f"`{setup}`", task, *map(str, counts)])
    return grid(["set-up", "task", "tables", "encodings", "seeds", "final runs"], rows)


def coverage(evidence: Evidence) -> str:
    """Return the table of how often a leaderboard's intervals cover the truth in simulations."""

    def span(lines: list[dict[str, Any]], key: str) -> str:
        shares = [line[key] for line in lines if key in line]
        return f"{min(shares):.1%} to {max(shares):.1%}"

    rows = []
    by_seeds = grouped(evidence.output_lines("intervals.jsonl"), lambda line: line["seeds"])
    for seeds, lines in by_seeds.items():
        shocked = [line for line in lines if "by_users_alone" in line]
        calm = [line for line in lines if line not in shocked]
        spans = span(calm, "covered"), span(shocked, "covered"), span(shocked, "by_users_alone")
        wrong = (max(line["wrong"] for line in kind) for kind in (calm, shocked))
        rows.append([str(seeds), *spans, " and ".join(f"{share:.1%}" for share in wrong)])
    columns = ["seeds", "covered", "covered, with shocks", "the same, ignoring test days"]
    return grid([*columns, "tables with a false verdict, at most: without and with shocks"], rows)


def overall(evidence: Evidence) -> str:
    """Return the table of the overall ranking's errors where no entry has a mean gain."""
    rows = [
        [line["effects"], *(f"{line[key]:.1%}" for key in ("covered", "verdicts", "winners"))]
        for line in evidence.output_lines("overall.jsonl")
        if "effects" in line
    ]
    columns = ["an entry's true gains", "intervals that cover 0", "rankings with any verdict"]
    return grid([*columns, "with any winner"], rows)


def overall_power(evidence: Evidence) -> str:
    """Return the table of how often the overall ranking finds a true gain."""
    rows = [
        [
            f"{line['mean']:+.1%} ± {line['spread']:.1%}, from {line['task']}",
            line["field"],
            *(f"{line[key]:.0%}" for key in ("power", "t_and_holm")),
        ]
        for line in evidence.output_lines("overall.jsonl")
        if "power" in line
    ]
    return grid(
        ["true gains over logs", "other entries", "found", "found by a t-test with Holm"], rows
    )


def capacity(evidence: Evidence) -> str:
    return capacity_table(evidence.tables.store.findings(Capacity)).grid()


def coin_tosses(evidence: Evidence) -> str:
    pattern = r"(\d+) synthetic logs: another encoding in (\d+), a rival in (\d+)"
    columns = ["synthetic logs of coin tosses", "another encoding is advised", "a rival is advised"]
    return grid(columns, [list(line) for line in evidence.printed("coin_tosses.txt", pattern)])


def portability(evidence: Evidence) -> str:
    pattern = r"(\S+): torch.export (.+); fullgraph (.+); ONNX Runtime (.+)"
    alike = grouped(evidence.printed("portability.txt", pattern), lambda line: line[1:])
    usual, *others = sorted(alike, key=lambda outcomes: -len(alike[outcomes]))
    rows = [
        [", ".join(f"`{line[0]}`" for line in alike[outcomes]), *outcomes] for outcomes in others
    ]
    rows.append([f"the other {len(alike[usual])}", *usual])
    return grid(["encodings", "`torch.export`", "`fullgraph` compilation", "ONNX Runtime"], rows)
