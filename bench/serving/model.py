"""`load_model`: an exported model that answers requests in the log's own ids."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bench.clock import DAY, MICRO
from bench.data.live import faded, trend_shares
from bench.data.windows import window_start
from bench.errors import InputError
from bench.nn.encoding import Encoding
from bench.nn.tokens import Dims
from bench.plugins.encodings import ENCODINGS
from bench.plugins.identity import code_of
from bench.plugins.loading import load_plugins
from bench.records.setup import Settings
from bench.runner.job import TASK_CLASSES
from bench.runner.training import architecture
from bench.serving.folder import Description, Vocabularies, damaged, read_folder
from bench.serving.network import Network
from bench.serving.request import Content, History, Reader
from bench.tasks.backbones import BACKBONES
from bench.tasks.engagement.task import count_features
from bench.tasks.next_item.task import NextItemModel
from bench.tasks.task import Blueprint
from bench.terminal import say

Moment = int | float | str | datetime | np.datetime64
Items = Iterable[object] | pd.DataFrame

_ROWS_AT_ONCE = 256


def load_model(
    folder: str | Path, plugins: str | Path | Sequence[str | Path] = ()
) -> "ExportedModel":
    """Open what `export` wrote. A plug-in's encoding or backbone needs its file in `plugins`."""
    folder = Path(folder).expanduser()
    load_plugins([plugins] if isinstance(plugins, str | Path) else plugins)
    description, vocabularies, weights = read_folder(folder)
    try:
        _require_plugins(description, folder)
        return ExportedModel(description, vocabularies, weights)
    except InputError:
        raise
    except (RuntimeError, TypeError, KeyError, ValueError, AttributeError) as error:
        raise damaged(folder, error) from error


def _require_plugins(description: Description, folder: Path) -> None:
    names = {"encoding": description.encoding, "backbone": description.settings["backbone"]}
    for registry in (ENCODINGS, BACKBONES):
        kind, name = registry.kind, names[registry.kind]
        if kind not in description.plugins:
            continue
        if name not in registry.names():
            raise InputError(
                f"{folder} needs the {kind} {name!r}, which is a plug-in. Pass its file, as in "
                "load_model(folder, plugins=['mine.py'])."
            )
        if description.plugins[kind] not in ("", code_of(registry, name).identity):
            say(f"The code of {name} differs from that which trained {folder}.")


class ExportedModel:
    """`recommend` is for a next-item model, and `predict` for an engagement one."""

    def __init__(
        self, description: Description, vocabularies: Vocabularies, weights: dict[str, Tensor]
    ) -> None:
        self._description = description
        self._settings = settings = Settings(**description.settings)
        self._reader = Reader(description, vocabularies)
        self._ids = np.array(vocabularies.items, object)
        are_whole = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", name) for name in self._ids)
        self._whole_ids = self._ids.astype(np.int64) if are_whole else None
        self._counts = np.array(vocabularies.item_counts)
        self._rates = np.array(vocabularies.item_rates)
        self._trends = np.array(vocabularies.trends)
        self._task = TASK_CLASSES[description.task]
        trained_on = self._counts, self._rates[0], description.excludes_seen
        with torch.random.fork_rng(devices=[]):
            dims = Dims(**description.dims)
            encoding = ENCODINGS.get(description.encoding)(dims, **description.options)
            backbone = BACKBONES.get(settings.backbone)
            blueprint = Blueprint(architecture(settings), backbone, encoding, *trained_on)
            if "neighbour_items" in weights:
                table = weights["neighbour_items"].numpy(), weights["neighbour_weights"].numpy()
                blueprint = replace(blueprint, neighbours=table)
            model = self._task.build(blueprint)
        model.load_state_dict(weights)
        self._length = settings.test_length or settings.max_length
        if self._length > settings.max_length:
            encoding.stretch(self._length / settings.max_length)
        knows_request_time = settings.query_time == "request" and settings.time_is != "end"
        self.network = Network(model, knows_request_time).eval()

    @property
    def task(self) -> str:
        return self._description.task

    @property
    def encoding(self) -> Encoding:
        return self.network.model.encoding

    def recommend(self, history: pd.DataFrame, at: Moment, k: int = 10) -> pd.DataFrame:
        """The `k` likeliest next items with their probabilities; by popularity, with no history."""
        self._require("next-item", "predict")
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k is {k!r}, but must be a whole number, 1 or more.")
        frame = _as_frame(history)
        past = self._reader.history(frame, at)
        seen, model = past.content.item, self.network.model
        assert isinstance(model, NextItemModel)
        with torch.inference_mode():
            if self._visible(past)[-1]:
                raw = self.network(self._next_item_inputs(past))[0]
                scores, shares = raw.numpy().copy(), model.as_probabilities(raw).numpy()
            else:
                scores, shares = self._counts.astype(float), self._counts / self._counts.sum()
        if self._description.excludes_seen:
            scores[seen[(seen > 0) & (seen <= len(scores))] - 1] = -np.inf
        top = np.argpartition(-scores, min(k, len(scores)) - 1)[:k]
        top = top[np.lexsort((top, -scores[top]))]
        top = top[scores[top] > -np.inf]
        has_text = len(frame) and isinstance(frame["item"].iloc[0], str)
        ids = self._ids if has_text or self._whole_ids is None else self._whole_ids
        return pd.DataFrame({"item": ids[top], "score": shares[top]})

    def predict(self, history: pd.DataFrame, items: Items, at: Moment) -> pd.DataFrame:
        """For each of `items`, shown at `at`, the probability of each label."""
        self._require("engagement", "recommend")
        shown, labels = _as_items(items), list(self._reader.rules)
        inputs = self.inputs(history, at, shown)
        parts = [np.zeros((0, len(labels)), np.float32)]
        with torch.inference_mode():
            for start in range(0, len(shown), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                parts.append(self.network({name: inputs[name][rows] for name in inputs}).numpy())
        answer = pd.DataFrame(np.concatenate(parts), columns=labels)
        answer.insert(0, "item", shown["item"].to_numpy(), allow_duplicates=True)
        return answer

    def inputs(self, history: pd.DataFrame, at: Moment, items: Items = ()) -> dict[str, Tensor]:
        """A request as `network` and `model.onnx` take it."""
        frame = _as_frame(history)
        past = self._reader.history(frame, at)
        if self.task == "next-item":
            return self._next_item_inputs(past)
        return self._engagement_inputs(frame, past, self._reader.content(_as_items(items)))

    def _require(self, task: str, other: str) -> None:
        if self.task != task:
            raise InputError(
                f"This model was trained for {self.task}. Call `{other}`, "
                f"or export with --tasks {task}."
            )

    def _visible(self, past: History) -> np.ndarray:
        """How many of the history's events each one sees, and last the request."""
        micros, hides = past.micros, self._description.hides
        if window := round(self._description.label_window * MICRO):
            delay = max(window + 1, MICRO if hides == "a second" else 0)
            return np.asarray(micros.searchsorted(micros - delay, "right"))
        if hides == "nothing":
            return np.arange(len(micros))
        latest = micros - MICRO if hides == "a second" else micros - micros % MICRO - 1
        return np.asarray(micros.searchsorted(latest, "right"))

    def _start(self, past: History) -> int:
        """Where the benchmark's window for this request would begin."""
        description, seconds, visible = self._description, past.micros // MICRO, self._visible(past)
        steps = visible - 1 if self._task.steps_ahead else np.arange(len(seconds))
        if description.test_start is None:  # leave-one-out tests the last page
            first = (
                len(seconds) - 1
                if description.hides == "nothing"
                else seconds.searchsorted(seconds[-1])
            )
        elif seconds[-1] >= description.test_start:
            first = seconds.searchsorted(description.test_start)
        else:
            return window_start(steps[-1], steps[-1], 1, self._length)
        return window_start(steps[-1], max(0, steps[first]), description.stride, self._length)

    def _next_item_inputs(self, past: History) -> dict[str, Tensor]:
        start, end = self._start(past), self._visible(past)[-1]
        arrays = {name: column[start:end] for name, column in vars(past.content).items()}
        arrays |= _times(past.micros, past.utc_offset, np.append(np.arange(start, end), -1))
        if self.network.model.reads_counts:
            arrays["live"] = self._live_shares(past, end)
        return _tensors({name: array[None] for name, array in arrays.items()})

    def _live_shares(self, past: History, visible: int) -> np.ndarray:
        """`[EXPERTS, items]`. The trends stand as they were stored, less this user's part."""
        item, ages = past.content.item, self._description.counted_until - past.micros[:-1]
        size, is_counted = len(self._ids) + 1, (ages >= 0) & (item > 0)
        of_user = [np.bincount(item[is_counted], row, size)[1:] for row in faded(ages[is_counted])]
        trends = (self._trends - of_user).clip(min=0)
        own = np.bincount(item[:visible], minlength=size)[1:] / max(1, visible)
        shares = trend_shares(trends, trends.sum(axis=1, keepdims=True))
        return np.vstack([shares, own], dtype=np.float32)

    def _engagement_inputs(
        self, frame: pd.DataFrame, past: History, shown: Content
    ) -> dict[str, Tensor]:
        start, size, rows = self._start(past), len(past.order), len(shown.item)
        visible, micros = self._visible(past), past.micros
        if self._settings.time_is == "end":
            micros = np.where(visible > 0, micros[visible - 1], micros - micros % (DAY * MICRO))
        labels = np.zeros((size + 1, self._rates.shape[1]), np.float32)
        labels[: visible[-1]] = self._reader.labels(frame, past.order[: visible[-1]])

        def joined(earlier: np.ndarray, last: np.ndarray) -> np.ndarray:
            repeated = np.broadcast_to(earlier, (rows, *earlier.shape))
            return np.concatenate([repeated, last[:, None]], 1)

        shared = _times(micros, past.utc_offset, np.arange(start, size + 1))
        shared |= {"labels": labels[start:], "visible": (visible[start:] - start).clip(0)}
        arrays = {name: np.broadcast_to(row, (rows, *row.shape)) for name, row in shared.items()}
        for name, array in vars(past.content).items():
            arrays[name] = joined(array[start:], getattr(shown, name))
        if self.network.model.reads_counts:
            item = past.content.item
            excess = labels[:size] - self._rates[item]
            arrays["counted"] = joined(
                self._counted(item[start:], visible[start:-1], item, excess),
                self._counted(shown.item, visible[-1:].repeat(rows), item, excess),
            )
        return _tensors(arrays)

    def _counted(
        self, shown: np.ndarray, visible: np.ndarray, item: np.ndarray, excess: np.ndarray
    ) -> np.ndarray:
        """For events of the items `shown`, each of which sees so many of the history's."""
        size, before = len(item) + 1, np.zeros((1, excess.shape[1]))
        totals = np.vstack([before, excess.cumsum(0)])
        order = item.argsort(kind="stable")
        keys, pair_totals = item[order] * size + order, np.vstack([before, excess[order].cumsum(0)])
        first, end = (keys.searchsorted(shown * size + seen) for seen in (0, visible * (shown > 0)))
        of_pair = (end - first)[:, None], pair_totals[end] - pair_totals[first]
        return count_features(self._rates[shown], (visible[:, None], totals[visible]), of_pair)


def _times(micros: np.ndarray, utc_offset: np.ndarray, steps: np.ndarray) -> dict[str, np.ndarray]:
    seconds, rest = np.divmod(micros[steps], MICRO)
    fraction = (rest / MICRO).astype(np.float32)
    return {"time": seconds, "fraction": fraction, "utc_offset": utc_offset[steps]}


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    """A model with no features has no such input."""
    kept = (name for name, array in arrays.items() if name != "features" or array.shape[-1])
    return {name: torch.from_numpy(np.array(arrays[name], order="C")) for name in kept}


def _as_frame(rows: Any) -> pd.DataFrame:
    try:
        return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
    except (ValueError, TypeError) as error:
        raise InputError("A history is a DataFrame with `item` and `time` columns.") from error


def _as_items(items: Items) -> pd.DataFrame:
    if isinstance(items, pd.DataFrame):
        if "item" not in items:
            raise InputError("`items` is a list of ids, or a DataFrame with an `item` column.")
        return items
    is_one = isinstance(items, str) or not isinstance(items, Iterable)
    return pd.DataFrame({"item": [items] if is_one else list(items)})
