"""The paper's task: predict each action on an item, from the actions on earlier ones."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from bench.data.split import Part
from bench.model.attention import Attention
from bench.model.backbone import Architecture, Backbone, attend
from bench.model.encoding import Encoding
from bench.tasks import metrics
from bench.tasks.batch import Batch
from bench.tasks.metrics import Measure
from bench.tasks.task import Model, Task

UNKNOWN_ITEM_RATE = 0.1
"""Items are hidden this often in training, so that the unknown item's embedding is learned."""
PRIOR_EVENTS = 10
"""How many events the trivial baseline's smoothing is worth."""


class EngagementModel(Model):
    """After the paper's AttnMVP: actions enter through values only, so no event sees its own."""

    def __init__(self, shape: Architecture, encoding: Encoding, items: int, rates: Tensor) -> None:
        super().__init__()
        self.shape = shape
        self.items = nn.Embedding(items + 1, shape.width)
        nn.init.normal_(self.items.weight, std=0.05)
        self.actions = nn.Linear(len(rates), shape.width, bias=False)
        self.backbone = Backbone(shape, strict=True)
        self.similarity = nn.Linear(shape.width, shape.width)
        self.no_history = nn.Parameter(torch.zeros(shape.width))
        widths = (2 * shape.width, *shape.head_widths)
        self.head = nn.Sequential(
            *(each for a, b in pairwise(widths) for each in (nn.Linear(a, b), nn.ReLU())),
            nn.Linear(widths[-1], len(rates)),
        )
        self.rates = nn.Buffer(rates)
        self.encoding = encoding

    def forward(self, batch: Batch) -> Tensor:
        """`[T, labels]` logits."""
        shape, item = self.shape, batch.item
        if self.training:
            item = item * (torch.rand(item.shape, device=item.device) >= UNKNOWN_ITEM_RATE)
        attention = Attention(self.encoding, batch.query, batch.key, True, shape.attention_scale)
        actions = self.actions(2 * (batch.labels - self.rates))
        x = self.encoding.embed(self.items(item), batch.query, batch.key)
        state = self.backbone(x, attention, actions)
        q = k = self.similarity(state)
        pooled = attend(attention, shape.layers, shape.heads, q, k, actions, self.no_history)
        logits: Tensor = self.head(batch.at_targets(torch.cat([state, pooled], dim=-1)))
        return logits.float() + self.rates.logit()

    def loss(self, batch: Batch) -> Tensor:
        labels = batch.at_targets(batch.labels)
        total = nn.functional.binary_cross_entropy_with_logits(self(batch), labels, reduction="sum")
        return total / labels.shape[1]


class Engagement(Task):
    name = "engagement"
    ahead = 0
    extra_passes = 1

    def obstacle(self) -> str | None:
        labels = self.split.log.labels
        if not labels.shape[1]:
            return "it has no rating or label column (name one with --columns label=NAME)"
        if empty := super().obstacle():
            return empty
        valid = labels[self.targets("valid")]
        if (valid == valid[0]).all():
            return "every label has one class in the validation part"
        return None

    def targets(self, part: Part) -> np.ndarray:
        return self.split.events(part)

    def _training_rates(self) -> np.ndarray:
        labels = self.split.in_training(self.split.log.labels)
        rates: np.ndarray = (labels.sum(axis=0) + 0.5) / (len(labels) + 1)
        return rates

    def model(self, shape: Architecture, encoding: Encoding, negatives: int = 0) -> Model:
        rates = torch.tensor(self._training_rates(), dtype=torch.float32)
        return EngagementModel(shape, encoding, self.split.items, rates)

    def predict(self, model: Model, batch: Batch) -> np.ndarray:
        logits: np.ndarray = model(batch).cpu().numpy()
        return logits

    def predict_trivially(self, baseline: str, events: np.ndarray) -> np.ndarray:
        """The item's rate in training and the user's rate so far, both smoothed, as log odds."""
        split, log, training = self.split, self.split.log, self.split.training_events
        item, first = split.item(events), log.offsets[log.user_of(events)]
        item_events = np.bincount(training.item, minlength=split.items + 1)[item]
        columns = []
        for label, rate in enumerate(self._training_rates()):
            item_sum = np.bincount(training.item, training.labels[:, label], split.items + 1)[item]
            before = np.append(0, log.labels[:, label].cumsum(dtype=np.int32))
            user_sum = before[events] - before[first]
            columns.append(
                _log_odds(item_sum, item_events, rate)
                + _log_odds(user_sum, events - first, rate)
                - np.log(rate / (1 - rate))
            )
        return np.stack(columns, axis=1)

    def measure(self, events: np.ndarray, predictions: np.ndarray) -> dict[str, Measure | None]:
        log = self.split.log
        labels = log.labels[events]
        means: dict[str, Measure | None] = {}
        per_label: dict[str, Measure | None] = {}
        for name, metric in (("ne", metrics.normalised_entropy), ("auc", metrics.auc)):
            each = [metric(y, logit) for y, logit in zip(labels.T, predictions.T, strict=True)]
            defined = [measure for measure in each if measure]
            means[name] = metrics.mean_of(defined) if defined else None
            per_label |= {f"{name}_{a}": b for a, b in zip(log.label_names, each, strict=True)}
        if log.oracle is not None:
            true = log.oracle[events].astype(np.float64).clip(1e-9, 1 - 1e-9)
            means["oracle_ne"] = metrics.normalised_entropy(labels[:, 0], np.log(true / (1 - true)))
        return means | per_label

    def notes(self, events: np.ndarray) -> list[str]:
        log = self.split.log
        unseen = int((self.split.item(events) == 0).sum())
        return [f"{len(events):,} test targets, {unseen:,} with an item unseen in training."] + [
            f"The label {name!r} has one class in the test part, so its metrics are undefined "
            "and left out of the means."
            for name, values in zip(log.label_names, log.labels[events].T, strict=True)
            if values.min() == values.max()
        ]


def _log_odds(positives: np.ndarray, count: np.ndarray, prior: float) -> np.ndarray:
    smoothed = (positives + PRIOR_EVENTS * prior) / (count + PRIOR_EVENTS)
    odds: np.ndarray = np.log(smoothed / (1 - smoothed))
    return odds
