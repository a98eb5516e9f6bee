"""The main table of a paper, and the paragraph that describes its protocol, as LaTeX."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from bench.data.split import parse_cuts
from bench.records.setup import SetUp
from bench.results.leaderboard import Leaderboard
from bench.results.overall import Overall, Standing
from bench.tasks.metric import as_loss
from bench.views.latex import escape
from bench.views.numbers import number
from bench.views.overall import (
    SECOND_HAND,
    SECOND_HAND_MEANING,
    entry_note,
    logs_text,
    noted_name,
    ranked_gain,
)

_MARKS = {"better": r"$^{+}$", "worse": r"$^{-}$"}
_NO_MARK = r"\hphantom{$^{+}$}"
_WIDE_FROM = 4
"""A table of this many data sets or more spans both columns of a page."""
_TASK_SENTENCES = {
    "next-item": (
        "In next-item prediction, the model ranks the whole catalogue for each test event, and is "
        "scored by NDCG@10."
    ),
    "engagement": (
        "In engagement prediction, the model predicts each label of a test event from the item and "
        "the user's earlier events, and is scored by the normalised entropy (NE): the log loss "
        "divided by that of a constant prediction, averaged over the labels."
    ),
}


def results_table(ranking: Overall, methods: Sequence[str]) -> str:
    """Return a float with a row for each entry, a column for each data set, and the overall gain.

    `methods` chooses the rows, or all are shown. A table that is too large is scaled down whole.
    """
    entries = [entry for entry in ranking.standings if not methods or entry.method in methods]
    columns = [_score_cells(board, entries) for board in ranking.boards]
    columns.append(_overall_cells(ranking, entries))
    logs = [escape(board.name.dataset_title) for board in ranking.boards]
    headings = ["", *(rf"\rotatebox{{90}}{{{log}}}" for log in logs), "overall"]
    lines = [rf"\begin{{tabular}}{{l{'r' * len(columns)}}}", r"\toprule", _row(headings)]
    for are_rivals in (False, True):
        group = [entry for entry in entries if (entry.kind == "rival") == are_rivals]
        if group:
            lines.append(r"\midrule")
        for entry in group:
            name = escape(entry.method if are_rivals else noted_name(entry))
            lines.append(_row([name, *(column[entry.method] for column in columns)]))
    lines += [r"\bottomrule", r"\end{tabular}%"]
    kind = "table*" if len(ranking.boards) >= _WIDE_FROM else "table"
    return "\n".join([
        "% This table needs the packages booktabs and graphicx.",
        rf"\begin{{{kind}}}[tp]",
        r"\centering",
        rf"\caption{{{_caption(ranking, entries)}}}",
        rf"\label{{tab:{ranking.first.name.task}}}",
        r"\smallskip\scriptsize\setlength{\tabcolsep}{2pt}",
        r"\sbox0{%",
        *lines,
        "}",
        r"\ifdim\wd0>\linewidth \sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
        r"\ifdim\dimexpr\ht0+\dp0>0.82\textheight",
        r"\sbox0{\resizebox*{!}{0.82\textheight}{\usebox0}}\fi",
        r"\usebox0",
        rf"\end{{{kind}}}",
        "",
    ])  # fmt: skip


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(text: str, is_best: bool, verdict: str) -> str:
    """Return a cell with the mark of its verdict, in bold if it is its column's best."""
    shown = rf"\textbf{{{text}}}" if is_best else text
    return (shown or "--") + _MARKS.get(verdict, _NO_MARK)


def _score_cells(board: Leaderboard, entries: list[Standing]) -> dict[str, str]:
    """Return each entry's cell for one data set. An entry that lacks a seed there has no score."""
    complete = [entry.method for entry in entries if board in entry.on_tables]
    scores = {name: round(board.cells[name].value.mean, 4) for name in complete}
    losses = {name: as_loss(score, board.primary.lower_is_better) for name, score in scores.items()}
    cells = dict.fromkeys((entry.method for entry in entries), _cell("", False, ""))
    for name, score in scores.items():
        is_best = losses[name] == min(losses.values())
        cells[name] = _cell(number(score).removeprefix("0"), is_best, board.cells[name].verdict)
    return cells


def _overall_cells(ranking: Overall, entries: list[Standing]) -> dict[str, str]:
    """Return each entry's cell with the gain by which it is ranked."""
    best = next((entry for entry in entries if entry.is_complete), None)
    cells = {}
    for entry in entries:
        gain = number(ranked_gain(ranking, entry)[0], "+.2%").replace("-", "−")
        cells[entry.method] = _cell(escape(gain), entry is best, entry.verdict)
    return cells


def _seeds_text(boards: Sequence[Leaderboard]) -> str:
    """Return the number of seeds of these tables' encodings in words, as in `3 seeds`."""
    rows = (row for board in boards for row in board.ranked_rows if not row.is_rival)
    counts = {len(row.finished) for row in rows} or {0}
    if len(counts) > 1:
        return f"{min(counts)} to {max(counts)} seeds"
    return "one seed" if counts == {1} else f"{counts.pop()} seeds"


def _caption(ranking: Overall, entries: list[Standing]) -> str:
    """Return the caption of the main table, which states the seeds and explains each mark."""
    first = ranking.first
    baseline = escape(first.baseline)
    direction = "lower" if first.primary.lower_is_better else "higher"
    kind = ranking.kind_of_gain
    sentences = [
        f"Test {escape(first.primary.title)} ({direction} is better) on {logs_text(ranking)}, as "
        f"the mean over {_seeds_text(ranking.boards)}. The best of each column is in bold.",
        f"The last column is the {kind} relative gain over {baseline}, where positive is better.",
        f"The marks {_MARKS['better']} and {_MARKS['worse']} mean significantly better and worse "
        rf"than {baseline} at the 5\% level, after correction for all entries of the benchmark.",
    ]
    if not ranking.can_decide:
        sentences.append("There are too few logs to test the last column.")
    if all(len(board.seeds) == 1 for board in ranking.boards):
        sentences.append("With one seed, no single log is tested.")
    if any(entry.kind == "rival" for entry in entries):
        sentences.append("The rows under the line are non-neural baselines.")
    if SECOND_HAND in map(entry_note, entries):
        sentences.append(SECOND_HAND_MEANING)
    return " ".join(sentences)


def protocol_paragraph(rankings: Sequence[Overall], keys: Mapping[str, str]) -> str:
    """Return a paragraph that says how these rankings were made.

    `keys` gives the BibTeX key of each data set that has one.
    """
    sentences = [
        "We use Clockwise, which trains every encoding with the same backbone, data, seeds and "
        f"tuning budget (protocol {rankings[0].first.setup.protocol})."
    ]
    methods = [_method_sentences(r.first.setup, _seeds_text(r.boards)) for r in rankings]
    is_one_method = len(set(methods)) == 1
    for ranking, method in zip(rankings, methods, strict=True):
        logs = ", ".join(_cited(board, keys) for board in ranking.boards)
        sentences += [_TASK_SENTENCES[ranking.first.setup.task], f"The data sets are {logs}."]
        if not is_one_method or ranking is rankings[-1]:
            sentences.append(method)
    sentences.append(
        f"On each data set, an entry is compared with {escape(rankings[0].first.baseline)} by a "
        "paired $t$-test whose variance has parts from seeds, test users and test days, with "
        "Holm's correction."
    )
    if any(ranking.can_decide for ranking in rankings):
        sentences.append(
            "Over data sets, we apply Wilcoxon's signed-rank test to the log ratios of the scores, "
            "report the Hodges--Lehmann estimate as the typical gain, and limit the false "
            r"discovery rate to 5\% by the Benjamini--Hochberg procedure."
        )
    return "\n".join(sentences) + "\n"


def _cited(board: Leaderboard, keys: Mapping[str, str]) -> str:
    """Return a table's data set by its name, with its citation if it has one."""
    key = keys.get(board.setup.data.name)
    return escape(board.name.dataset_title) + (rf"~\cite{{{key}}}" if key else "")


def _method_sentences(setup: SetUp, seeds: str) -> str:
    """Return sentences that give a set-up's split, model, training and tuning."""
    settings = setup.settings
    if settings.split == "time":
        first, second = (
            f"{float(cut):.0%} of its events" if isinstance(cut, Fraction) else cut.isoformat(" ")
            for cut in parse_cuts(settings.cuts)
        )
        split = (
            f"Each log is split by time: training ends at {first}, validation ends at {second}, "
            "and the rest is for testing."
        )
    elif settings.split == "rolling":
        split = f"Each log is split by time at {settings.origins} rolling origins."
    else:
        split = "Each user's last event is for testing, and the one before it for validation."
    optimiser = {"muon": "Muon", "adamw": "AdamW"}[settings.optimizer]
    model = (
        f"The backbone is Clockwise's “{settings.backbone}”, with {settings.layers} layers, "
        f"{settings.heads} heads, width {settings.d_model} and windows of {settings.max_length} "
        f"events. It is trained with {optimiser}, and the weights with the best validation score "
        "are tested."
    )
    tuning = "No setting is tuned."
    if setup.trials:
        tuning = f"Each encoding gets {setup.trials} tuning trials on validation data."
    departures = ", ".join(f"{key}={value}" for key, value in setup.departures.items())
    changes = f" These settings differ from the defaults: {departures}." if departures else ""
    return escape(f"{split} {model} {tuning}{changes} Scores are means over {seeds}.")
