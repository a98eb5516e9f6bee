"""Which runs a selection stands for, given the tuning that a folder already holds."""

from collections.abc import Iterator
from dataclasses import replace

from bench.analysis.comparison import grouped
from bench.experiment.records import RecordStore, best_trial, in_order
from bench.experiment.settings import CORE_ENCODINGS
from bench.experiment.spec import RunSpec
from bench.experiment.tuning import Study, with_parameters
from bench.tasks.catalogue import TASKS
from bench.terminal import say
from bench.workflow.selection import Arena, Selection


def entrants(selection: Selection) -> Iterator[tuple[Arena, str]]:
    """The core encodings everywhere, and only then the rest."""
    for core in (True, False):
        for arena in selection.arenas:
            yield from (
                (arena, name) for name in selection.encodings if (name in CORE_ENCODINGS) == core
            )


def study_for(selection: Selection, arena: Arena, name: str) -> Study:
    return Study(
        selection.spec(arena, name), selection.encodings[name], selection.overrides.settings
    )


def final_runs(selection: Selection, store: RecordStore) -> Iterator[tuple[Arena, RunSpec]]:
    """Each encoding's seeds with its study's winner, if it has one, and the trivial baselines."""
    budget = selection.request.trials
    usable = [t for t in store.trials() if budget is None or (t.spec.trial or 0) < budget]
    by_study = grouped(usable, lambda trial: (trial.spec.study, trial.spec.setup))
    tried = {(t.spec.fingerprint, t.spec.task, t.spec.encoding): t.spec.setup for t in usable}
    chosen: list[tuple[Arena, RunSpec]] = []
    for arena, name in entrants(selection):
        study = study_for(selection, arena, name)
        spec, trials = study.base, in_order(by_study.get((study.id, study.base.setup), []))
        if winner := best_trial(trials):
            spec = replace(with_parameters(spec, winner.spec.parameters), trials=len(trials))
        elif not trials and (setup := tried.get((spec.fingerprint, spec.task, name))):
            say(
                f"{spec.dataset} {spec.task} {name} runs untuned: its trials here (set-up {setup}) "
                "had other settings or code. Run `tune` with this command's options."
            )
        chosen.append((arena, spec))

    tuned = {(spec.dataset, spec.task) for _, spec in chosen if spec.trials}
    trivial = [
        (a, selection.spec(a, name)) for a in selection.arenas for name in TASKS[a.task].baselines
    ]
    for arena, spec in trivial + chosen:
        is_tuned = (spec.dataset, spec.task) in tuned
        setup = selection.overrides.setup_name(selection.request.profile, is_tuned)
        for seed in range(1 if spec.trivial else selection.seeds):
            yield arena, replace(spec, setup=setup, seed=seed)
