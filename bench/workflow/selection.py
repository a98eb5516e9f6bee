"""A request, checked and resolved into data, tasks and encodings before anything is written."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bench.analysis.specimen import DIMS
from bench.data.load import Data, load
from bench.data.options import ReadOptions, parse_columns
from bench.data.split import Split
from bench.errors import InputError, NotApplicable, UnavailableError, describe, unknown
from bench.experiment.settings import CORE_ENCODINGS, Overrides, profile_named
from bench.experiment.spec import RunSpec, distinct_name
from bench.experiment.training import TASK_CLASSES
from bench.model.registry import ENCODINGS, source_digest
from bench.model.tokens import Dims
from bench.plugins import load_plugin
from bench.tasks.catalogue import TASKS
from bench.terminal import say
from bench.workflow.request import Request


@dataclass(frozen=True)
class Arena:
    """One task on one data set."""

    data: Data
    split: Split
    task: str

    @cached_property
    def size(self) -> int:
        """The training events, as a measure of a run's work."""
        return self.split.size("train")


@dataclass
class Selection:
    request: Request
    skipped: dict[str, str] = field(default_factory=dict)
    """A data set, or a data set and task, with the reason. Filled as `arenas` is read."""

    def __post_init__(self) -> None:
        request = self.request
        for name, least in (("seeds", 1), ("jobs", 1), ("trials", 0)):
            if (count := getattr(request, name)) is not None and count < least:
                raise InputError(f"{name} is {count}, but must be {least} or more.")
        for plugin in request.plugins:
            load_plugin(plugin)
        self.profile = profile_named(request.profile)
        self.overrides = Overrides.parse(request.settings)
        self.settings = self.overrides.applied_to(self.profile.settings)
        self.seeds = request.seeds or self.profile.seeds
        self.trials = self.profile.trials if request.trials is None else request.trials
        self.tasks = list(dict.fromkeys(request.tasks or TASKS))
        for task in (task for task in self.tasks if task not in TASKS):
            raise unknown("task", task, TASKS)
        if not any(request.baseline in task.baselines for task in TASKS.values()):
            ENCODINGS.get(request.baseline)
        chosen = {name: ENCODINGS.get(name) for name in request.encodings or ENCODINGS.names()}
        core_first = dict.fromkeys([*CORE_ENCODINGS, *chosen])
        self.encodings = {name: chosen[name] for name in core_first if name in chosen}
        self.sources = {name: source_digest(cls) for name, cls in self.encodings.items()}
        for name in self.overrides.options:
            self._try_options(name)

    @property
    def dims(self) -> Dims:
        """The model's shape, with a made-up span, for trying an encoding without data."""
        shape = self.settings
        sizes = {"heads": shape.heads, "layers": shape.layers, "max_length": shape.max_length}
        return replace(DIMS, model=shape.d_model, head=0, **sizes)

    def options(self, encoding: str) -> dict[str, Any]:
        return self.overrides.options.get(encoding, {})

    def _try_options(self, name: str) -> None:
        try:
            ENCODINGS.get(name)(self.dims, **self.options(name))
        except NotApplicable:
            pass
        except Exception as error:
            raise InputError(
                f"{name} refuses {self.options(name)} ({describe(error)}). Correct the --set value."
            ) from error

    @cached_property
    def arenas(self) -> list[Arena]:
        request = self.request
        reading = ReadOptions(parse_columns(request.columns), **self.overrides.reading)
        arenas, seen = [], set()
        for name, source in request.datasets or [("", name) for name in self.profile.datasets]:
            try:
                data = load(source, reading, name)
            except UnavailableError as error:
                if request.datasets and not request.everything:
                    raise
                self.skipped[str(source)] = str(error)
                continue
            if (data.name, data.origin) in seen:
                continue
            seen.add((data.name, data.origin))
            say(f"{data.name}: {len(data.log):,} events. {' '.join(data.log.facts['notes'])}")
            split = Split.of(data.log, self.settings.split)
            for task in self.tasks:
                if obstacle := TASK_CLASSES[task](split).obstacle():
                    self.skipped[f"{data.name} {task}"] = (
                        f"{task} cannot run on {data.name}: {obstacle}."
                    )
                else:
                    arenas.append(Arena(data, split, task))
        if not arenas:
            raise InputError(" ".join(self.skipped.values()))
        return arenas

    def name_apart(self, earlier: list[RunSpec]) -> None:
        """Keep each data set's name apart from those of the earlier runs, and from the others'."""
        taken = {(spec.dataset, spec.origin, spec.fingerprint) for spec in earlier}
        for index, arena in enumerate(self.arenas):
            identity = arena.data.origin, arena.data.log.fingerprint
            name = distinct_name(arena.data.name, *identity, taken)
            self.arenas[index] = replace(arena, data=replace(arena.data, name=name))
            taken.add((name, *identity))

    def spec(self, arena: Arena, encoding: str) -> RunSpec:
        """The untuned run, at seed 0, of an encoding or a trivial baseline."""
        return RunSpec(
            dataset=arena.data.name,
            fingerprint=arena.data.log.fingerprint,
            task=arena.task,
            setup=self.overrides.setup_name(self.request.profile),
            encoding=encoding,
            settings=self.settings,
            options=self.options(encoding),
            source=self.sources.get(encoding, ""),
            origin=arena.data.origin,
            synthetic=arena.data.synthetic,
        )
