"""Reading record format 1. Its files are never rewritten.

Format 1 kept a copy of a result for each table, and named the table's set-up in a string. Here
the copies become one result, and each table becomes a request that lists its results.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from bench.data.options import ReadOptions
from bench.grouping import grouped
from bench.records.earlier import format_3
from bench.records.findings import Audit, Finding, Probe
from bench.records.json_form import Body, NotUnderstood, Record, build
from bench.records.records import Listing, RequestRecord, RunRecord, Source, Study
from bench.records.setup import SEARCHED, DataVersion, Pairs, RunSpec, Settings, SetUp, Trial
from bench.tasks.registry import TASKS

_SEARCHED_DEFAULTS: dict[str, dict[str, Any]] = {
    "quick": {"lr": 0.006, "dropout": 0.1, "weight_decay": 0.0},
    "standard": {"lr": 0.003, "dropout": 0.2, "weight_decay": 0.0},
    "paper": {"lr": 0.001, "dropout": 0.2, "weight_decay": 0.0},
}
"""Each profile's values in format 1, which tuning overwrote in the records."""
_LOWER_IS_BETTER = {"ne": True, "auc": False, "ndcg": False, "hr": False, "mrr": False}
_OPTION = "encoding."
_THEN_FIXED = {"backbone": "plain", "cuts": "0.8,0.9"}
"""What format 1 had no setting for."""


@dataclass(frozen=True)
class OldRun:
    """A run or a trial of format 1, and the table that it was in."""

    id: str
    result: RunRecord
    setup: SetUp
    was_tuned: bool
    """Whether the table's name said so, whatever this run's own budget."""
    untuned: RunSpec
    requested: float


@dataclass(frozen=True)
class OldAblation:
    """A study of format 1, with the ids of the runs in each of its arms."""

    study: Study
    arms: dict[str, list[str]]


OldRecord = OldRun | OldAblation | Finding


def read(body: Body) -> OldRecord:
    """Return what one file holds. Any fault in the file is raised here, and not by `migrate`."""
    if body["kind"] in ("run", "trial"):
        return _old_run(body)
    if body["kind"] == "ablation":
        study = Study(**{key: body["content"][key] for key in Study.__annotations__})
        return OldAblation(study, body["content"]["arms"])
    return format_3.finding_from(body | {"id": body["run_id"]})


def migrate(old: list[OldRecord]) -> list[Record]:
    """Return today's records for all that the files of format 1 in one folder hold."""
    findings = [entry for entry in old if isinstance(entry, Finding)]
    runs = [entry for entry in old if isinstance(entry, OldRun)]
    runs = _with_data_facts(_with_searches(_with_fixed_settings(runs)), findings)
    runs.sort(key=lambda run: run.requested)
    finals = [run for run in runs if not run.result.spec.trial]
    requests = [*_tuning_requests(runs), *_table_requests(finals)]
    for entry in old:
        if isinstance(entry, OldAblation):
            requests += _ablation_request(entry, finals)
    new_ids = {run.id: run.result.id for run in runs}
    return [*_results(runs), *requests, *(_pointing_anew(finding, new_ids) for finding in findings)]


def _old_run(body: Body) -> OldRun:
    old = body["spec"]
    profile, *pairs = re.split(r"\+(?=[^+=]+=)", old["setup"])
    was_tuned = profile.endswith("+tuned")
    profile = profile.removesuffix("+tuned")
    given = dict(pair.split("=", 1) for pair in pairs)

    if old["task"] not in TASKS:
        raise NotUnderstood(f"the task {old['task']!r}")
    settings = build(Settings, format_3.DEFAULTS | _THEN_FIXED | old["settings"])
    retired: Pairs = (("tied_labels", "visible"),)
    if settings.placebo in ("gaps", "offset"):
        retired = (("placebo_span", "own"), *retired)
    searched = [key for key in old["parameters"] if key in SEARCHED]
    untuned_settings = replace(settings, **{k: _SEARCHED_DEFAULTS[profile][k] for k in searched})
    options = old["options"].items()
    untuned_options = {k: v for k, v in options if _OPTION + k not in old["parameters"]}

    is_rival = not old["source"]
    spec = RunSpec(
        fingerprint=old["fingerprint"],
        task=old["task"],
        method=old["encoding"],
        code=old["source"],
        is_rival=is_rival,
        seed=old["seed"],
        settings=settings.without_the_model() if is_rival else settings,
        options=old["options"],
        device="cpu" if is_rival else _device_kind(body["environment"]),
        protocol=old["protocol"],
        retired=retired,
    )
    untuned = replace(spec, settings=untuned_settings, options=untuned_options, seed=0)
    fixed = tuple(sorted(set(SEARCHED) - set(searched))) if old["parameters"] else ()
    if old["trial"] is not None:
        spec = replace(spec, trial=Trial(old["study"], old["trial"], old["parameters"]))

    reading: dict[str, Any] = {key: given[key] for key in given if hasattr(ReadOptions, key)}
    if "min_events" in reading:
        reading["min_events"] = int(reading["min_events"])
    setup = SetUp(
        data=DataVersion(old["dataset"], old["fingerprint"], old["synthetic"], old["origin"]),
        task=old["task"],
        profile=profile,
        settings=untuned_settings,
        reading=tuple(sorted(reading.items())),
        options=tuple(sorted((key, _literal(text)) for key, text in given.items() if "." in key)),
        trials=old["trials"],
        fixed=fixed,
        protocol=old["protocol"],
        retired=retired,
    )
    result, setup = format_3.completed_run(_result(body, spec)), format_3.completed_setup(setup)
    return OldRun(body["run_id"], result, setup, was_tuned, untuned, body["requested"])


def _result(body: Body, spec: RunSpec) -> RunRecord:
    moved = ("format_version", "kind", "run_id", "requested")
    values = {key: value for key, value in body.items() if key not in moved}
    # A final run's copies have ids that differ only after the dash.
    values["id"] = body["run_id"] if spec.trial else body["run_id"].partition("-")[0]
    families = {name: name.partition("_")[0] for name in body["metrics"]}
    directions = {n: _LOWER_IS_BETTER[f] for n, f in families.items() if f in _LOWER_IS_BETTER}
    return build(RunRecord, values | {"spec": spec, "lower_is_better": directions})


def _device_kind(environment: dict[str, Any]) -> str:
    """A GPU went by its model's name."""
    device = environment.get("device", "cpu")
    return str(device) if device in ("cpu", "mps") else "cuda"


def _literal(text: str) -> object:
    if text in ("True", "False"):
        return text == "True"
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text


def _with_fixed_settings(runs: list[OldRun]) -> list[OldRun]:
    """A search's first trial proposed nothing, so only the others tell what was not searched."""
    trials = ((run.result.spec.trial, run.setup.fixed) for run in runs)
    fixed = {trial.search: keys for trial, keys in trials if trial and trial.parameters}
    return [
        replace(run, setup=replace(run.setup, fixed=fixed.get(trial.search, ())))
        if (trial := run.result.spec.trial)
        else run
        for run in runs
    ]


def _with_searches(runs: list[OldRun]) -> list[OldRun]:
    """Tells its budget and fixed settings to each run of a tuned table that chose no parameter."""
    trials = sorted((run for run in runs if run.result.spec.trial), key=lambda run: run.requested)
    by_start = grouped(trials, lambda run: run.untuned.variant)
    completed = []
    for run in runs:
        spec = run.result.spec
        own_trials = by_start.get(run.untuned.variant, [])
        earlier = [trial for trial in own_trials if trial.requested <= run.requested]
        chose_none = run.untuned.variant == spec.variant
        if run.was_tuned and chose_none and earlier and not spec.is_rival:
            fixed = earlier[-1].setup.fixed
            budget = len({trial.result.id for trial in earlier if trial.setup.fixed == fixed})
            setup = replace(run.setup, fixed=fixed, trials=run.setup.trials or budget)
            run = replace(run, setup=setup)
        completed.append(run)
    return completed


def _with_data_facts(runs: list[OldRun], findings: list[Finding]) -> list[OldRun]:
    audits = {found.fingerprint: found for found in findings if isinstance(found, Audit)}
    completed = []
    for run in runs:
        if audit := audits.get(run.setup.data.fingerprint):
            data = replace(run.setup.data, rows=audit.rows, last_time=audit.last_time)
            run = replace(run, setup=replace(run.setup, data=data))
        completed.append(run)
    return completed


def _results(runs: list[OldRun]) -> Iterator[RunRecord]:
    """Of one result's copies, the fullest: some may have been shrunk for publishing."""

    def fullness(result: RunRecord) -> tuple[bool, int]:
        return result.status != "failed", len(result.influence) + len(result.encoding_state)

    for copies in grouped((run.result for run in runs), lambda result: result.id).values():
        yield max(copies, key=fullness)


def _listing(setup: SetUp, runs: list[OldRun], arm: str = "") -> Listing:
    by_method = grouped(runs, lambda run: run.result.spec.method)
    rows = {method: [run.result.id for run in row] for method, row in by_method.items()}
    rivals = sorted({run.result.spec.method for run in runs if run.result.spec.is_rival})
    return Listing(setup, Source(setup.data.name), rows, tuple(rivals), arm=arm)


def _table_requests(finals: list[OldRun]) -> Iterator[RequestRecord]:
    """A table whose rows had several budgets becomes a table for each, all with its rivals."""

    def old_table(run: OldRun) -> tuple[SetUp, bool]:
        return run.setup.with_budget(0), run.was_tuned

    for runs in grouped(finals, old_table).values():
        rivals = [run for run in runs if run.result.spec.is_rival]
        trained = [run for run in runs if not run.result.spec.is_rival]
        by_setup = grouped(trained, lambda run: run.setup) or {runs[0].setup: []}
        for setup, members in by_setup.items():
            listed = sorted([*members, *rivals], key=lambda run: run.requested)
            yield RequestRecord([_listing(setup, listed)], requested=listed[-1].requested)


def _tuning_requests(runs: list[OldRun]) -> Iterator[RequestRecord]:
    trials = [run for run in runs if run.result.spec.trial]
    for setup, members in grouped(trials, lambda run: run.setup).items():
        specs = [run.result.spec for run in members]
        searches = {spec.method: spec.trial.search for spec in specs if spec.trial}
        listing = Listing(setup, Source(setup.data.name), searches=searches)
        yield RequestRecord([listing], requested=members[-1].requested)


def _ablation_request(ablation: OldAblation, finals: list[OldRun]) -> list[RequestRecord]:
    by_id = {run.id: run for run in finals}
    listings, times = [], []
    for arm, ids in ablation.arms.items():
        if runs := [by_id[run_id] for run_id in ids if run_id in by_id]:
            listings.append(_listing(runs[0].setup, runs, arm))
            times += [run.requested for run in runs]
    # As early as its first run, so that it supersedes no row that was asked for again since.
    return [RequestRecord(listings, ablation.study, requested=min(times))] if listings else []


def _pointing_anew(finding: Finding, new_ids: dict[str, str]) -> Finding:
    """Return the finding, with the new id of the run if it is the probe of one."""
    if not isinstance(finding, Probe):
        return finding
    return replace(finding, run_id=new_ids.get(finding.run_id, finding.run_id))
