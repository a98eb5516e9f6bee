"""Advice in plain sentences, as `advice.json`, and as the page's cards."""

import json
import math
import textwrap
from typing import Any

from bench.records.findings import Confirmation
from bench.results.advice import Advice, all_advice
from bench.results.comparison import Comparison
from bench.results.frames import with_interval
from bench.results.leaderboard import headrooms
from bench.results.statistics import Estimate
from bench.results.tables import Tables
from bench.views.chapter import Card, Chapter, Exhibit, board_anchor, data_anchor
from bench.views.numbers import gain_in_words, gain_text, number
from bench.views.table import Table

_WORTH_KNOWING = 0.01
"""An interval that reaches this gain leaves the question open."""


def four_answers(advice: Advice) -> dict[str, str]:
    return {
        "Which encoding?": _which(advice),
        "By how much?": _how_much(advice),
        "Is it time?": _is_it_time(advice),
        "At what cost?": _cost(advice),
    }


def advice_text(advice: Advice) -> str:
    paragraphs = [" ".join(four_answers(advice).values())]
    paragraphs += [f"Warning: {warning}" for warning in warnings_of(advice)]
    filled = (textwrap.fill(text, 98, break_on_hyphens=False) for text in paragraphs)
    lines = (textwrap.indent(text, "  ") for text in filled)
    return "\n".join([f"Advice for {advice.board.name.title}", *lines, ""])


def _gain(comparison: Comparison) -> str:
    gain = comparison.gain
    return gain_in_words(gain.mean, gain.interval, gain.alpha)


def _which(advice: Advice) -> str:
    baseline, gain = advice.board.baseline, advice.gain
    if advice.stage in ("screening", "confirming"):
        return "No verdict yet: some planned runs have not finished. Repeat the command to go on."
    if advice.stage == "failed":
        faults = (f"{r.spec.method} ({r.reason})" for r in advice.board.records if r.reason)
        reasons = "; ".join(dict.fromkeys(faults))
        return f"No verdict: a run that it needs gave no result: {reasons}."
    if baseline not in advice.entrants or not advice.leader:
        return f"No verdict: the baseline {baseline} has no result here."
    if len(advice.entrants) == 1:
        return f"No verdict: only {baseline} has a result."
    if gain and math.isnan(gain.delta.error):
        return "No verdict: one seed, or one test user, gives no interval. `advise` settles it."
    verdict = f"Use {advice.choice}." if advice.has_won else f"Keep {baseline}."
    if gain and not advice.has_won and gain.gain.interval[1] > _WORTH_KNOWING:
        verdict = f"Keep {baseline} for now: this log cannot tell, as {_why_unclear(gain)}."
    if against := advice.rival:
        rival = f"rival {against.reference.method}, which needs no transformer"
        if against.verdict == "worse":
            return f"Use the {rival}. Among encodings: {verdict}"
        if against.verdict != "better" and not math.isnan(against.delta.error):
            return f"{verdict} The {rival}, may be as good."
    return verdict


def _why_unclear(gain: Comparison) -> str:
    record = gain.row.finished[0]
    targets = sum(n for name, n in record.slice_targets.items() if name.startswith("history"))
    seeds = len(gain.row.by_seed(gain.metric).keys() & gain.reference.by_seed(gain.metric).keys())
    sample = f"{targets:,} test targets and " if targets else ""
    return f"{sample}{seeds} seeds leave too wide an interval"


def _how_much(advice: Advice) -> str:
    board, gain = advice.board, advice.gain
    if not gain:
        if advice.leader == board.baseline and len(advice.entrants) > 1:
            others = [name for name in advice.entrants if name != board.baseline]
            return f"On validation data it is ahead of, or level with, {', '.join(others)}."
        return f"{advice.leader} leads on validation data." if advice.leader else "Not known yet."
    clear = "" if advice.has_won else ", which is no clear gain"
    if not advice.has_won and gain.gain.interval[0] > 0:
        tried = len(advice.entrants) - 1
        clear = f". That could be luck, since it is the best of {tried} that were tried"
    return (
        f"{advice.leader} leads on validation data, and on test data gains "
        f"{_gain(gain)} in {board.primary.title} over {board.baseline}{clear}."
    )


def _is_it_time(advice: Advice) -> str:
    words = "There is no clear gain to explain"
    if advice.placebo:
        openings = {"yes": "The gain is from time", "no": "Time is not shown to be the cause"}
        words = (
            f"{openings.get(advice.uses_time, words)}: "
            f"{advice.leader} gains {_gain(advice.placebo)} on the true times over shuffled gaps."
        )
    else:
        words = "No run on shuffled times has tested that." if advice.has_won else f"{words}."
    for headroom in headrooms(advice.board)[:1]:
        words += (
            f" As a guide to how much time matters here, the rival {headroom.reference.method} "
            f"gains {_gain(headroom)} when it may read the clock."
        )
    return words


def _cost(advice: Advice) -> str:
    if advice.leader == advice.board.baseline:
        return "Keeping it costs nothing."
    if not advice.costs:
        return "Its cost has not been timed."
    size = "at the paper profile's size" if advice.stage == "unplanned" else "at this model's size"
    costs = sorted(advice.costs.items(), reverse=True)
    ratios = " and ".join(f"{ratio:.2f}× in {kind}" for kind, ratio in costs)
    return f"Against {advice.board.baseline}'s time, {advice.leader} takes {ratios}, {size}."


def warnings_of(advice: Advice) -> list[str]:
    audit, board, warnings = advice.audit, advice.board, []
    if advice.stage == "testing":
        warnings.append("Its controls or its timing are still to do. Repeat the command to go on.")
    if advice.look > 1:
        warnings.append(
            f"This is look {advice.look} at the same test data, so its intervals are wider: "
            "trying until a verdict appears would otherwise give false ones."
        )
    if advice.left_out:
        warnings.append(
            f"Left out, for having another tuning budget: {', '.join(advice.left_out)}. "
            "Give all the same with --trials N, or none with --trials 0."
        )
    if advice.rival and advice.rival_is_ahead:
        gain, rival = _gain(advice.rival), advice.rival.reference.method
        warnings.append(f"{advice.choice} is at {gain} against the rival {rival}.")
    if advice.has_won and advice.control and advice.control.verdict != "better":
        warnings.append(
            f"{advice.choice} is not clearly ahead of the control "
            f"{advice.control.reference.method}, so its gain may be regularisation."
        )
    warnings += board.setup.caveats
    compared = (advice.gain.row, advice.gain.reference) if advice.gain else ()
    if any(row.undertrained for row in compared):
        warnings.append("Training met the epoch limit while improving. Raise --set epochs.")
    if failed := sorted({r.spec.method for r in board.records if r.status == "failed"}):
        warnings.append(f"Runs failed: {', '.join(failed)}.")
    if audit and (audit.resolution == "day" or audit.comes_in_bursts):
        warnings.append(audit.conclusion)
    return warnings


def advice_line(advice: Advice) -> dict[str, Any]:
    """The gain and the costs are the leader's, whether or not it is chosen."""
    board, rival = advice.board, advice.rival
    keeps = advice.leader == board.baseline
    gain = advice.gain.gain if advice.gain else None
    gains = with_interval("gain", gain or Estimate(0.0 if keeps else math.nan, 0.0, 1.0))
    usual_cost = 1.0 if keeps else None
    return {
        "dataset": board.name.dataset,
        "task": board.name.task,
        "setup": board.name.setup,
        "synthetic": board.name.synthetic,
        "metric": board.primary.name,
        "baseline": board.baseline,
        "protocol": board.setup.protocol,
        "stage": advice.stage,
        "look": advice.look,
        "leader": advice.leader,
        "choice": advice.choice,
        "best_rival": rival and {"name": rival.reference.method, "ahead": advice.rival_is_ahead},
        **{name: None if math.isnan(value) else value for name, value in gains.items()},
        "uses_time": advice.uses_time,
        "training_cost": advice.costs.get("training", usual_cost),
        "inference_cost": advice.costs.get("inference", usual_cost),
        "warnings": warnings_of(advice),
        "sentences": list(four_answers(advice).values()),
    }


def advice_chapter(tables: Tables) -> Chapter:
    answers = all_advice(tables)
    cards = [_card(advice) for advice in sorted(answers, key=_fullest_first)]
    exhibits = [_placebo_exhibit(advice, advice.placebo) for advice in answers if advice.placebo]
    text = json.dumps(list(map(advice_line, answers)), indent=1, ensure_ascii=False)
    files = {"advice.json": text + "\n"} if tables.store.findings(Confirmation) else {}
    return Chapter("True and shuffled times", files, exhibits, cards)


def _placebo_exhibit(advice: Advice, placebo: Comparison) -> Exhibit:
    board, true, shuffled = advice.board, placebo.row, placebo.reference
    gain, mean = gain_text(placebo.gain, placebo.verdict), true.mean(placebo.metric, shuffled)
    rows = [
        [true.method, "true", number(mean), gain],
        [true.method, "shuffled gaps", number(placebo.reference_mean), ""],
    ]
    columns = ["encoding", "times", board.primary.heading, "gain over shuffled gaps"]
    note = "Shuffling each user's gaps keeps the order of events, and destroys their clock."
    table = Table(board.name.title, columns, rows, [note], keys=2)
    return Exhibit(table, anchor=f"shuffled-{board.setup.id}")


def _fullest_first(advice: Advice) -> tuple[bool, bool]:
    return advice.board.name.synthetic, advice.stage == "unplanned" and not advice.placebo


def _card(advice: Advice) -> Card:
    name = advice.board.name
    evidence = {"leaderboard": board_anchor(advice.board)}
    if advice.placebo:
        evidence["on shuffled gaps"] = f"shuffled-{advice.board.setup.id}"
    if advice.audit:
        evidence["time audit"] = data_anchor(name.dataset)
    title = f"{name.dataset_title} · {name.task}"
    return Card(title, name.setup_title, four_answers(advice), warnings_of(advice), evidence)
