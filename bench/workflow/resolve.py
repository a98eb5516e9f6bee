"""Resolve: options become a request. It reads files and plug-ins, and meets all bad input."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bench.data.cuts import canonical_cuts
from bench.data.dataset import DATASETS, LAYOUTS
from bench.data.load import Data, load
from bench.data.options import ReadOptions
from bench.data.split import Split
from bench.defaults import DEFAULT_BASELINE, profile_named
from bench.errors import InputError, UnavailableError
from bench.experiment.environment import devices_for, kind_of
from bench.experiment.origins import origin_tasks
from bench.hardware import cores
from bench.model.backbone import BACKBONES
from bench.model.registry import ENCODINGS
from bench.plugins.identity import code_of
from bench.plugins.loading import load_plugins
from bench.plugins.modules import Module, in_import_order
from bench.storage import digest
from bench.store.records import Source, Study
from bench.store.settings import SEARCHED, Settings
from bench.store.setup import DataVersion, MetricInfo, SetUp
from bench.tasks.catalogue import TASKS
from bench.tasks.metrics import METRICS, Metric, metric_named
from bench.tasks.rival import RIVALS
from bench.tasks.task import Task
from bench.terminal import say
from bench.workflow.dropped_targets import dropped_targets_warning
from bench.workflow.methods import encodings_for, rivals_in, settings_for, stored_code, tasks_for
from bench.workflow.options import Options, split_names
from bench.workflow.overrides import Overrides
from bench.workflow.request import Method, Request, TableRequest

if TYPE_CHECKING:
    from bench.workflow.options import DataSource

DEFAULT_TRIALS = 20
"""For `tune`, under a profile that does not tune."""


def resolve(options: Options, only_tuning: bool = False) -> Request:
    for name, least in (("jobs", 1), ("trials", int(only_tuning))):
        count = getattr(options, name)
        if count is not None and count < least:
            raise InputError(f"{name} is {count}, but must be {least} or more.")
    load_plugins(options.plugins, options.plugin_texts)
    baseline = options.baseline or DEFAULT_BASELINE
    if baseline not in RIVALS.names():
        ENCODINGS.get(baseline)
    profile = profile_named(options.profile)
    trials = profile.trials if options.trials is None else options.trials
    # A cluster's devices are its own, and are asked for when the runs start.
    devices = [options.device] if options.scheduler else devices_for(options.device)

    arms = [_Arm(name, own) for name, own in _arms(options).items()]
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
    study = options.study
    return Request(
        tables=tuple(tables),
        trials=0 if study else trials or (DEFAULT_TRIALS if only_tuning else 0),
        trial_limit=0 if study else options.trials,  # every arm has the same, untuned, settings
        has_finals=not only_tuning,
        study=Study(study.name, study.description, study.encodings, study.published)
        if study
        else None,
        plugins=_plugins(tables),
        skipped=skipped,
        baseline=baseline,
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
    clash = sorted({key for arm in study.arms.values() for key in arm if key in options.settings})
    if clash:
        raise InputError(f"The study {study.name} sets {', '.join(clash)} itself. Leave it out.")
    options = replace(
        options, encodings=options.encodings or study.encodings, tasks=options.tasks or study.tasks
    )
    arms = {
        name: replace(options, settings={**options.settings, **settings})
        for name, settings in study.arms.items()
    }
    # A recipe's fingerprint is that of its first arm; another may read the same file otherwise.
    unchecked = replace(options.expected, fingerprint="")
    return arms | {name: replace(arms[name], expected=unchecked) for name in list(arms)[1:]}


class _Arm:
    """All but the data is checked when it is made, so that a slip costs no download."""

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.options = options
        self.warnings: list[str] = []
        self.overrides = Overrides.parse(options.settings)
        self.settings = settings_for(options, self.overrides)
        self.reading = self.overrides.read_options(options.columns, options.query)
        self.tasks = tasks_for(options)
        self.encodings = tuple(encodings_for(options, self.overrides))
        self.rivals = {task: tuple(rivals_in(options, task)) for task in self.tasks}
        self.backbone = code_of(BACKBONES, self.settings.backbone)
        self.metrics = [metric_named(name) for name in split_names(self.settings.metrics)]
        for metric in self.metrics:
            if metric.task not in self.tasks:
                raise InputError(
                    f"{metric.name} is a metric of {metric.task}. Run that task, or leave it out."
                )

    def tables(self, skipped: dict[str, str]) -> Iterator[TableRequest]:
        """What cannot run goes into `skipped`, with the reason."""
        for source, data in self._data(skipped):
            true_times = replace(self.settings, placebo="none")
            for task in self.tasks:
                origins = origin_tasks(data.log, task, true_times)
                if obstacle := self._obstacle(data, origins, task):
                    skipped[f"{data.name} {task}"] = (
                        f"{task} cannot run on {data.name}: {obstacle}."
                    )
                else:
                    yield self._table(source, data, origins[-1].split, task)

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
        if options.expected.fingerprint and not options.datasets:
            raise InputError(
                "This recipe's events were a DataFrame. Save it as a file, and add --datasets FILE."
            )
        usual = [("", name) for name in profile_named(options.profile).datasets]
        seen = set()
        for name, given in options.datasets or usual:
            try:
                data = self._load(given, name)
            except UnavailableError as error:
                if options.datasets and not options.everything:
                    raise
                skipped[str(given)] = str(error)
                continue
            if (data.name, data.origin) in seen:
                continue
            seen.add((data.name, data.origin))
            _check_fingerprint(options, data)
            yield Source(_location(given, data), options.columns, query=options.query), data

    def _load(self, given: "DataSource", name: str) -> Data:
        """A recipe of record format 1 has the fingerprint of times that were cut to seconds."""
        data = load(given, self.reading, name)
        expected = self.options.expected.fingerprint
        if data.log.microsecond is None or expected in ("", data.log.fingerprint):
            return data
        whole = load(given, replace(self.reading, fractions="drop"), name)
        return whole if whole.log.fingerprint == expected else data

    def _table(self, source: Source, data: Data, split: Split, task: str) -> TableRequest:
        metrics = self._more_metrics(task)
        metric_code = [code_of(METRICS, metric.registered_name) for metric in metrics]
        facts = data.log.facts
        reading = self.overrides.reading.items()
        options = self.overrides.options.items()
        setup = SetUp(
            data=DataVersion(
                name=data.name,
                fingerprint=data.log.fingerprint,
                synthetic=data.synthetic,
                origin=data.origin,
                rows=facts["rows"],
                last_time=facts["last_time"],
            ),
            task=task,
            profile=self.options.profile,
            settings=_in_effect(self.settings, metrics),
            reading=tuple(sorted((k, v) for k, v in reading if v != getattr(ReadOptions, k))),
            options=tuple(sorted((f"{e}.{k}", v) for e, own in options for k, v in own.items())),
            fixed=tuple(sorted(key for key in SEARCHED if key in self.overrides.settings)),
            backbone_code=stored_code(self.backbone),
            metrics_code=digest([code.identity for code in metric_code]) if metrics else "",
            more_metrics=tuple(MetricInfo(m.name, m.title, m.lower_is_better) for m in metrics),
        )
        other_code = (self.backbone, *metric_code)
        rivals = self.rivals[task]
        return TableRequest(
            setup, source, data, split, self.encodings, rivals, other_code, self.name
        )

    def _more_metrics(self, task: str) -> list[Metric]:
        own = {metric.name: metric for metric in self.metrics if metric.task == task}
        return [own[name] for name in sorted(own) if name not in TASKS[task].metrics]


def _location(given: object, data: Data) -> str:
    if data.dataset:
        return data.dataset.name
    return str(Path(given).expanduser().resolve()) if isinstance(given, str | Path) else ""


def _in_effect(settings: Settings, metrics: list[Metric]) -> Settings:
    """Without what makes no difference here, so that it makes no second table."""
    if settings.placebo not in ("gaps", "offset"):
        settings = replace(settings, placebo_span="true")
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


def _check_fingerprint(options: Options, data: Data) -> None:
    expected = options.expected
    if not expected.fingerprint or expected.fingerprint == data.log.fingerprint:
        return
    fault = f"The events of {data.name} are not those that the recipe's table was made from"
    if not expected.is_overridden:
        raise InputError(
            f"{fault}. Give that file with --datasets, and any --columns that it had; or delete "
            "the recipe's `fingerprint` line to run it on these."
        )
    say(f"{fault}, so this is another experiment.")


def _warn_of_changed_code(options: Options, encodings: tuple[Method, ...]) -> None:
    for method in encodings:
        expected = options.expected.code.get(method.name)
        if expected and expected not in (method.stored_code, method.former_code):
            say(f"The code of {method.name} has changed since the recipe's table was made.")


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
    for module in (module for code in codes if code.portable for module in code.modules):
        if not module.is_built_in and (module.registers or module.name not in modules):
            modules[module.name] = module
    return tuple(in_import_order(modules.values()))
