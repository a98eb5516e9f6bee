"""Resolve: options become a request. It reads files and plug-ins, and meets all bad input."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

from bench.data.dataset import DATASETS, LAYOUTS
from bench.data.events import EventLog
from bench.data.load import Data, load
from bench.data.options import ReadOptions
from bench.data.split import Split, SplitKind, canonical_cuts
from bench.defaults import DEFAULT_BASELINE, profile_named
from bench.errors import InputError, UnavailableError
from bench.hardware import cores
from bench.plugins.encodings import ENCODINGS
from bench.plugins.identity import code_of
from bench.plugins.loading import Module, in_import_order
from bench.records.records import Source
from bench.records.setup import SEARCHED, DataVersion, MetricInfo, Settings, SetUp
from bench.storage import digest
from bench.sweep.options import Options, split_names
from bench.sweep.request import (
    Method,
    Request,
    TableRequest,
    control_for,
    encodings_for,
    load_code,
    rivals_in,
    tasks_for,
)
from bench.sweep.toml_files import flatten
from bench.tasks.backbones import BACKBONES
from bench.tasks.metric import METRICS, Metric, metric_named
from bench.tasks.registry import TASKS, task_class
from bench.tasks.rival import RIVALS
from bench.tasks.task import Task
from bench.terminal import say
from bench.training.environment import devices_for, kind_of
from bench.training.job import origin_tasks

DEFAULT_TRIALS = 20
"""For `tune`, under a profile that does not tune."""


def resolve(options: Options, only_tuning: bool = False) -> Request:
    if only_tuning and options.trials == 0:
        raise InputError("trials is 0, but must be 1 or more.")
    load_code(options)
    baseline = options.baseline or DEFAULT_BASELINE
    if baseline not in RIVALS.names():
        ENCODINGS.get(baseline)
    profile = profile_named(options.profile)
    trials = profile.trials if options.trials is None else options.trials
    # A cluster's devices are its own, and are asked for when the runs start.
    devices = [options.device] if options.scheduler else devices_for(options.device)

    arms = [_Arm(name, chosen) for name, chosen in _arms(options).items()]
    skipped: dict[str, str] = {}
    tables = [table for arm in arms for table in arm.tables(skipped)]
    for warning in dict.fromkeys(warning for arm in arms for warning in arm.warnings):
        say(warning)
    if not tables:
        raise InputError(" ".join(skipped.values()))
    _say_what_was_read(tables, skipped)
    _warn_of_changed_code(options, tables[0].encodings)
    threads = max(table.setup.settings.threads for table in tables)
    on_cpu = options.scheduler or devices == ["cpu"]
    study = options.study.about if options.study else None
    return Request(
        tables=tuple(tables),
        trials=0 if study else trials or (DEFAULT_TRIALS if only_tuning else 0),
        trial_limit=0 if study else options.trials,  # every arm has the same, untuned, settings
        has_finals=not only_tuning,
        study=study,
        plugins=_plugins(tables),
        skipped=skipped,
        baseline=baseline,
        control=control_for(options),
        out=options.out,
        jobs=options.jobs or (max(1, cores() // threads) if on_cpu else len(devices)),
        device=options.device,
        device_kind="cpu" if devices == ["auto"] else kind_of(devices[0]),
        scheduler=options.scheduler,
    )


def _arms(options: Options) -> dict[str, Options]:
    """The command's own encodings and tasks replace a study's."""
    study = options.study
    if not study:
        return {"": options}
    settings = {arm: study.settings_of(arm) for arm in study.arms}
    clash = sorted({key for keys in settings.values() for key in keys if key in options.settings})
    if clash:
        raise InputError(f"The study {study.name} sets {', '.join(clash)} itself. Leave it out.")
    options = replace(options, encodings=options.encodings or study.encodings)
    options = replace(options, tasks=options.tasks or study.tasks)
    arms = {arm: replace(options, settings=options.settings | settings[arm]) for arm in settings}
    # A recipe's fingerprint is that of its first arm; another may read the same file otherwise.
    return arms | {arm: replace(arms[arm], fingerprint="") for arm in list(arms)[1:]}


class _Arm:
    """All but the data is checked when it is made, so that a slip costs no download."""

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.options = options
        self.warnings: list[str] = []
        self.overrides = options.overrides
        self.settings = options.run_settings
        self.reading = options.read_options
        self.tasks = tasks_for(options)
        self.encodings = tuple(encodings_for(options))
        self.rivals = {task: tuple(rivals_in(options, task)) for task in self.tasks}
        self.backbone = code_of(BACKBONES, self.settings.backbone)
        self.metrics = [metric_named(name) for name in split_names(self.settings.metrics)]
        for metric in self.metrics:
            if metric.task not in self.tasks:
                raise InputError(f"{metric.name} is a metric of {metric.task}. Run that task too.")

    def tables(self, skipped: dict[str, str]) -> Iterator[TableRequest]:
        """What cannot run goes into `skipped`, with the reason."""
        for source, data in self._data(skipped):
            _require_time_is(data, self.settings)
            true_times = replace(self.settings, placebo="none")
            for task in self._tasks_on(data.name):
                origins = origin_tasks(data.log, task, true_times)
                if obstacle := self._obstacle(data, origins, task):
                    reason = f"{task} cannot run on {data.name}: {obstacle}."
                    skipped[f"{data.name} {task}"] = reason
                else:
                    yield self._table(source, data, origins[-1].split, task)

    def _tasks_on(self, dataset: str) -> list[str]:
        """A table that the profile leaves out runs only if its data and task are both named."""
        profile = profile_named(self.options.profile)
        is_named = self.options.tasks and self.options.datasets
        return [task for task in self.tasks if is_named or not profile.leaves_out(dataset, task)]

    def _obstacle(self, data: Data, origins: list[Task], task: str) -> str | None:
        """A task that a data set is unfit for runs only if both were asked for by name."""
        unfit_for = data.dataset.unfit_for if data.dataset else {}
        if task in unfit_for and not (self.options.tasks and self.options.datasets):
            return unfit_for[task]
        if data.log.label_window and self.settings.placebo == "order" and task == "engagement":
            return "placebo=order would show labels before their label_window has closed"
        if warning := dropped_targets_warning(data, task, self.settings):
            self.warnings.append(warning)
        obstacles = (origin.obstacle() for origin in origins)
        return next(filter(None, obstacles), None)

    def _data(self, skipped: dict[str, str]) -> Iterator[tuple[Source, Data]]:
        options = self.options
        if options.fingerprint and not options.datasets:
            raise InputError("This recipe is of a DataFrame. Save that, and add --datasets FILE.")
        usual = [("", n) for n in profile_named(options.profile).datasets if self._tasks_on(n)]
        seen = set()
        for name, given in options.datasets or usual:
            try:
                data = load(given, self.reading, name)
            except UnavailableError as error:
                if options.datasets and not options.all:
                    raise
                skipped[str(given)] = str(error)
                continue
            if (data.name, data.origin) in seen:
                continue
            seen.add((data.name, data.origin))
            _check_fingerprint(options, data)
            yield Source(_location(given, data), options.columns, query=options.query), data

    def _table(self, source: Source, data: Data, split: Split, task: str) -> TableRequest:
        metrics = self._more_metrics(task)
        metric_code = [code_of(METRICS, metric.registered_name) for metric in metrics]
        reading = self.overrides.reading.items()
        setup = SetUp(
            data=_version_of(data),
            task=task,
            profile=self.options.profile,
            settings=_in_effect(self.settings, metrics),
            reading=tuple(sorted((k, v) for k, v in reading if v != getattr(ReadOptions, k))),
            options=tuple(sorted(flatten(self.overrides.options))),
            fixed=tuple(sorted(key for key in SEARCHED if key in self.overrides.settings)),
            backbone_code=self.backbone.identity,
            metrics_code=digest([code.identity for code in metric_code]) if metrics else "",
            more_metrics=tuple(MetricInfo(m.name, m.title, m.lower_is_better) for m in metrics),
            profile_settings=Settings.of_profile(self.options.profile),
        )
        rows, other_code = (self.encodings, self.rivals[task]), (self.backbone, *metric_code)
        return TableRequest(setup, source, data, split, *rows, other_code, self.name)

    def _more_metrics(self, task: str) -> list[Metric]:
        of_task = {metric.name: metric for metric in self.metrics if metric.task == task}
        return [of_task[name] for name in sorted(of_task) if name not in TASKS[task].metrics]


def _version_of(data: Data) -> DataVersion:
    size = {key: data.log.facts[key] for key in ("rows", "last_time")}
    return DataVersion(data.name, data.log.fingerprint, data.synthetic, data.origin, **size)


def _location(given: object, data: Data) -> str:
    if data.dataset:
        return data.dataset.name
    return str(Path(given).expanduser().resolve()) if isinstance(given, str | Path) else ""


def _in_effect(settings: Settings, metrics: list[Metric]) -> Settings:
    """Without what makes no difference here, so that it makes no second table."""
    usual = Settings()
    cuts = canonical_cuts(settings.cuts) if settings.split == "time" else usual.cuts
    if settings.split != "rolling":
        settings = replace(settings, origins=usual.origins, horizon=usual.horizon)
    return replace(settings, cuts=cuts, metrics=",".join(metric.name for metric in metrics))


def _say_what_was_read(tables: list[TableRequest], skipped: dict[str, str]) -> None:
    logs = ((table.data.name, table.data.log) for table in tables)
    lines = [f"{name}: {len(log):,} events. {' '.join(log.facts['notes'])}" for name, log in logs]
    for line in dict.fromkeys([*lines, *(f"Skipping: {reason}" for reason in skipped.values())]):
        say(line)


def _require_time_is(data: Data, settings: Settings) -> None:
    if (
        settings.time_is == "auto"
        and (label := data.log.facts["told_by_gap"])
        and not data.synthetic
    ):
        raise InputError(
            f"In {data.name}, the gap before an event tells its label {label!r}, as if events were "
            "stamped when they end. If so, use --set time_is=end, which hides a target's own time. "
            "If they are stamped when they start, use --set time_is=start."
        )


def _check_fingerprint(options: Options, data: Data) -> None:
    if options.fingerprint in ("", data.log.fingerprint):
        return
    fault = f"The events of {data.name} are not those that the recipe's table was made from"
    if not options.given & {"datasets", "columns", "query", "settings"}:
        raise InputError(
            f"{fault}. Give that file with --datasets, and any --columns that it had; or delete "
            "the recipe's `fingerprint` line to run it on these."
        )
    say(f"{fault}, so this is another experiment.")


def _warn_of_changed_code(options: Options, encodings: tuple[Method, ...]) -> None:
    for method in encodings:
        if options.code.get(method.name, method.code.identity) != method.code.identity:
            say(f"{method.name} has other code, or another protocol, than in the recipe's table.")


def _plugins(tables: list[TableRequest]) -> tuple[Module, ...]:
    """The text of all that is used and does not come with Clockwise."""
    codes = [code_of(LAYOUTS, name) for name in LAYOUTS.names()]
    for table in tables:
        codes += [method.code for method in (*table.encodings, *table.rivals)]
        codes += table.other_code
        with_options = {key.rpartition(".")[0] for key, _ in table.setup.options}
        codes += [code_of(ENCODINGS, name) for name in with_options]
        if table.data.dataset:
            codes.append(code_of(DATASETS, table.data.dataset.name))
    modules: dict[str, Module] = {}
    for module in (module for code in codes for module in code.users_modules):
        if module.registers or module.name not in modules:
            modules[module.name] = module
    return tuple(in_import_order(modules.values()))


def kept_share(log: EventLog, task: str, settings: Settings) -> float | None:
    """Of the test events, those that can be scored; None if there are no test events."""
    origins = origin_tasks(log, task, replace(settings, placebo="none"))
    origins = [origin for origin in origins if origin.split.size("train")]
    total = sum(origin.split.size("test") for origin in origins)
    kept = sum(len(origin.targets("test")) for origin in origins)
    return kept / total if total else None


def dropped_targets_warning(data: Data, task: str, settings: Settings) -> str:
    kept = kept_share(data.log, task, settings) if task_class(task).steps_ahead else None
    if kept is None or kept >= 0.5:
        return ""
    others = []
    for kind in get_args(SplitKind):
        if kind != settings.split:
            share = kept_share(data.log, task, replace(settings, split=kind)) or 0
            others.append(f"--set split={kind} would keep {share:.0%}")
    return (
        f"Warning: on {data.name}, split={settings.split} keeps only {kept:.0%} of the {task} "
        f"targets; the rest have no history. {', and '.join(others)}. "
        "Under leave-one-out, an encoding can learn what was popular at test time."
    )
