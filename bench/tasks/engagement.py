"""The paper's task: predict each action on an item, from the actions on earlier ones."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from bench.data.split import Part
from bench.model.attention import Attention
from bench.model.backbone import Architecture, Backbone
from bench.model.encoding import Encoding
from bench.model.transformer import attend
from bench.tasks.batch import Batch
from bench.tasks.metrics import Measure, Metric, mean_of, require_finite
from bench.tasks.rival import Rival
from bench.tasks.task import Model, Task

UNKNOWN_ITEM_RATE = 0.1
"""Items are hidden this often in training, so that the unknown item's embedding is learned."""


class EngagementModel(Model):
    """After the paper's AttnMVP: actions enter through values only, so no event sees its own."""

    def __init__(
        self, task: "Engagement", shape: Architecture, backbone: type[Backbone], encoding: Encoding
    ) -> None:
        super().__init__()
        rates = torch.tensor(task.training_rates(), dtype=torch.float32)
        self.shape = shape
        self.items = nn.Embedding(task.split.items + 1, shape.width)
        nn.init.normal_(self.items.weight, std=0.05)
        self.actions = nn.Linear(len(rates), shape.width, bias=False)
        self.backbone = backbone(shape)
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

    def training_rates(self) -> np.ndarray:
        labels = self.split.in_training(self.split.log.labels)
        rates: np.ndarray = (labels.sum(axis=0) + 0.5) / (len(labels) + 1)
        return rates

    def model(
        self, shape: Architecture, backbone: type[Backbone], encoding: Encoding, negatives: int = 0
    ) -> Model:
        cls: type[EngagementModel] = backbone.task_models.get(self.name, EngagementModel)
        return cls(self, replace(shape, has_actions=True), backbone, encoding)

    def predict(self, model: Model, batch: Batch) -> np.ndarray:
        logits: np.ndarray = model(batch).cpu().numpy()
        return logits

    def predict_by_rival(self, rival: Rival, events: np.ndarray) -> np.ndarray:
        logits = np.asarray(rival.predict(events.copy()))
        wanted = (len(events), len(self.split.log.label_names))
        if logits.shape != wanted:
            raise ValueError(f"`predict` returns the shape {logits.shape}, not {wanted}")
        return logits

    def measure_one(
        self, metric: Metric, events: np.ndarray, predictions: np.ndarray
    ) -> dict[str, Measure | None]:
        require_finite(predictions)
        log = self.split.log
        per_label = {
            f"{metric.name}_{name}": metric.measure(labels, logits)
            for name, labels, logits in zip(
                log.label_names, log.labels[events].T, predictions.T, strict=True
            )
        }
        defined = [measure for measure in per_label.values() if measure]
        return {metric.name: mean_of(defined) if defined else None} | per_label

    def oracle(self, events: np.ndarray) -> dict[str, Measure | None]:
        log = self.split.log
        if log.oracle is None:
            return {}
        true = log.oracle[events].astype(np.float64).clip(1e-9, 1 - 1e-9)
        logits = np.log(true / (1 - true))
        return {"oracle_ne": self.metrics[0].measure(log.labels[events, 0], logits)}

    def notes(self, events: np.ndarray) -> list[str]:
        log = self.split.log
        unseen = int((self.split.item(events) == 0).sum())
        return [f"{len(events):,} test targets, {unseen:,} with an item unseen in training."] + [
            f"The label {name!r} has one class in the test part, so its metrics are undefined "
            "and left out of the means."
            for name, values in zip(log.label_names, log.labels[events].T, strict=True)
            if values.min() == values.max()
        ]
