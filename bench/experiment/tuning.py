"""Proposing tuning trials, and keeping Optuna's store in step with the trial records.

The records are the truth. Trial n is a function of n and of the trials before it, and only
ended trials enter the store. So an interrupted study resumes exactly, with none left running.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.experiment.records import RunRecord
from bench.experiment.spec import RunSpec
from bench.model.encoding import Choice, Encoding, Range, SearchSpace
from bench.model.registry import default_options
from bench.storage import digest, partial_name, sqlite_uri
from bench.tasks.catalogue import TASKS, lower_is_better

SHARED_SPACE: SearchSpace = {
    "lr": Range(3e-4, 2e-2, log=True),
    "dropout": Range(0.0, 0.5),
    "weight_decay": Range(0.0, 0.3),
}
FIRST_TRIAL_SEED = 1_000_000
"""Final runs count their seeds from 0, so they never meet a seed that chose their settings."""
_RANDOM_TRIALS = 5
_OPTION = "encoding."


def study_id(base: RunSpec, fixed: Mapping[str, Any]) -> str:
    return digest(base.dataset, base.variant, sorted(set(fixed) & set(SHARED_SPACE)))


def search_space(base: RunSpec, cls: type[Encoding], fixed: Mapping[str, Any]) -> SearchSpace:
    """The shared space and the encoding's own, less what `--set` has fixed."""
    shared = {key: values for key, values in SHARED_SPACE.items() if key not in fixed}
    return shared | {_OPTION + k: v for k, v in cls.search_space.items() if k not in base.options}


def with_parameters(base: RunSpec, parameters: Mapping[str, Any]) -> RunSpec:
    options = {k.removeprefix(_OPTION): v for k, v in parameters.items() if k.startswith(_OPTION)}
    settings = {k: v for k, v in parameters.items() if not k.startswith(_OPTION)}
    return replace(
        base,
        settings=replace(base.settings, **settings),
        options=base.options | options,
        parameters=dict(parameters),
    )


def parameters_of(spec: RunSpec, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A trial's values under their names in the search space."""
    options = {_OPTION + name: value for name, value in {**defaults, **spec.options}.items()}
    return {key: getattr(spec.settings, key) for key in SHARED_SPACE} | options


class Study:
    """One encoding's trials on one data set and task."""

    def __init__(self, base: RunSpec, cls: type[Encoding], fixed: Mapping[str, Any]) -> None:
        self.base = base
        self.id = study_id(base, fixed)
        self.space = search_space(base, cls, fixed)
        self.defaults = default_options(cls)

    def propose(self, earlier: Sequence[RunRecord]) -> RunSpec:
        """The first trial is the defaults. For one number, all encodings share a seed."""
        number, parameters = len(earlier), {}
        if number:
            optuna = _optuna()
            sampler = optuna.samplers.TPESampler(seed=number, n_startup_trials=_RANDOM_TRIALS)
            study = optuna.create_study(sampler=sampler, direction=self._direction)
            study.add_trials(map(self._as_trial, earlier))
            parameters = study.ask(self._distributions()).params
        spec = with_parameters(self.base, parameters)
        return replace(spec, seed=FIRST_TRIAL_SEED + number, study=self.id, trial=number)

    def store(self, trials: Sequence[RunRecord], out: Path) -> None:
        optuna, base = _optuna(), self.base
        name = f"{base.dataset}/{base.task}/{base.setup}/{base.encoding}/{self.id[:8]}"
        where = {"storage": _storage(out.resolve()), "study_name": name}
        stored = optuna.create_study(**where, direction=self._direction, load_if_exists=True)
        held = [(trial.user_attrs.get("run_id"), trial.value) for trial in stored.trials]
        if any(a != (b.run_id, b.validation) for a, b in zip(held, trials, strict=False)):
            optuna.delete_study(**where)  # a failed trial has been redone
            stored, held = optuna.create_study(**where, direction=self._direction), []
        stored.add_trials(map(self._as_trial, trials[len(held) :]))

    @property
    def _direction(self) -> str:
        return "minimize" if lower_is_better(TASKS[self.base.task].primary) else "maximize"

    def _distributions(self) -> dict[str, Any]:
        return {name: distribution(values) for name, values in self.space.items()}

    def _as_trial(self, record: RunRecord) -> Any:
        optuna = _optuna()
        values = parameters_of(record.spec, self.defaults)
        # A default may lie outside the space, and Optuna then goes without that value.
        inside = [name for name, space in self.space.items() if _contains(space, values.get(name))]
        states = optuna.trial.TrialState
        return optuna.trial.create_trial(
            state=states.FAIL if record.validation is None else states.COMPLETE,
            value=record.validation,
            params={name: values[name] for name in inside},
            distributions={name: distribution(self.space[name]) for name in inside},
            user_attrs={"run_id": record.run_id},
        )


def distribution(space: Range | Choice) -> Any:
    kinds = _optuna().distributions
    if isinstance(space, Choice):
        return kinds.CategoricalDistribution(space.values)
    whole = isinstance(space.low, int) and isinstance(space.high, int)
    kind = kinds.IntDistribution if whole else kinds.FloatDistribution
    return kind(space.low, space.high, log=space.log)


def _contains(space: Range | Choice, value: Any) -> bool:
    if isinstance(space, Choice):
        return value in space.values
    return isinstance(value, int | float) and space.low <= value <= space.high


def _storage(out: Path) -> Any:
    """Created under another name, because a store whose creation was cut short never opens."""
    path = out / "optuna.db"
    if not path.exists():
        partial = partial_name(path)
        _optuna().storages.RDBStorage(sqlite_uri(partial)).engine.dispose()
        partial.replace(path)
    return _optuna().storages.RDBStorage(sqlite_uri(path))


def _optuna() -> Any:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
