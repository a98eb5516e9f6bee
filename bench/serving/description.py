"""What an export says about a trained model: for the loader, and on a card for people."""

from dataclasses import asdict
from typing import Any

import numpy as np

import bench
from bench.clock import MICRO
from bench.data.events import Vocabulary
from bench.data.features import Feature, Scaling
from bench.data.split import Split
from bench.data.windows import evaluation_stride
from bench.records.spec import RunSpec
from bench.results.render.table import Table, escape_markdown, number
from bench.runner.training import Trainer
from bench.serving.folder import Description, Vocabularies


def description_of(
    trainer: Trainer,
    predictions: np.ndarray,
    spec: RunSpec,
    vocabulary: Vocabulary,
    data: dict[str, Any],
    plugins: dict[str, str],
) -> Description:
    task, settings = trainer.task, spec.settings
    split, log = task.split, task.split.log
    return Description(
        task=spec.task,
        encoding=spec.method,
        options=spec.options,
        settings=vars(settings),
        dims=asdict(trainer.model.encoding.dims),
        plugins=plugins,
        excludes_seen=task.excludes_seen,
        label_window=log.label_window / MICRO if task.shows_labels else 0.0,
        test_start=split.cuts[1] if split.cuts else None,
        stride=evaluation_stride(
            split, "test", task.steps_ahead, settings.test_length or settings.max_length
        ),
        timezone=vocabulary.timezone,
        has_utc_offsets=log.utc_offset is not None,
        has_fractions=log.microsecond is not None,
        data=data,
        metrics=task.score(task.targets("test"), predictions).metrics,
        clockwise=bench.__version__,
    )


def vocabularies_of(split: Split, vocabulary: Vocabulary) -> Vocabularies:
    train = split.events("train")
    categories = np.zeros(split.items + 1, np.int64)
    categories[split.item(train)] = split.category(train)
    known = np.flatnonzero(split.category_numbers)
    features, scalings = _with_known_values(split.log.feature_columns, split.scalings)
    return Vocabularies(
        items=[vocabulary.items[code] for code in np.flatnonzero(split.item_numbers)],
        item_categories=categories[1:].tolist(),
        item_counts=np.bincount(split.training_events.item)[1:].tolist(),
        item_rates=split.item_rates.tolist(),
        categories=[
            vocabulary.categories[code] for code in known[split.category_numbers[known].argsort()]
        ],
        labels={name: vocabulary.label_rules[name] for name in split.log.label_names},
        features=list(map(asdict, features)),
        scalings=list(map(asdict, scalings)),
    )


def _with_known_values(
    features: list[Feature], scalings: list[Scaling]
) -> tuple[list[Feature], list[Scaling]]:
    """Of a category's values, only those that have a column are the model's to keep."""
    kept, scalings, column = [], list(scalings), 0
    for feature in features:
        if (codes := scalings[column].one_hot) is not None:
            feature = Feature(
                feature.name, "category", values=[feature.values[code] for code in codes]
            )
            scalings[column] = Scaling(one_hot=list(range(len(codes))))
        kept.append(feature)
        column += feature.width
    return kept, scalings


_CALLS = {
    "next-item": "recommend(history, at=now, k=10)",
    "engagement": "predict(history, items, at=now)",
}


def model_card(description: Description) -> str:
    data, settings = description.data, description.settings
    facts = {
        "task": description.task,
        "encoding": " ".join(
            [description.encoding, *(f"{k}={v}" for k, v in description.options.items())]
        ),
        "backbone": settings["backbone"],
        "set-up": data["setup"],
        "data": data["name"] + " (synthetic)" * data["synthetic"],
        "data version": f"{data['fingerprint']}, {data['events']:,} events to {data['last_day']}",
        "data licence": data["licence"],
        "Clockwise": description.clockwise,
        **{
            f"test {name}": number(value) or "undefined"
            for name, value in description.metrics.items()
        },
    }
    table = Table("", ["fact", "value"], [[name, value] for name, value in facts.items() if value])
    return (
        f"# Model card\n\n{table.grid(escape_markdown)}\n\n"
        "The metrics are this one seed's. The model has learned from the log's training part "
        "alone, and treats later items as unknown.\n\n"
        f"```python\nbench.load_model(folder).{_CALLS[description.task]}\n```\n"
    )
