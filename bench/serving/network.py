"""A task's model as a function of plain tensors, which is also what `model.onnx` holds."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench.nn.tokens import Tokens
from bench.tasks.batch import Batch, Experts
from bench.tasks.next_item.task import NextItemModel
from bench.tasks.task import Model

_NO_EVENTS = np.zeros(0, np.int64)


class Network(nn.Module):
    """docs/serving.md has the inputs. No row is padded."""

    def __init__(self, model: Model, knows_request_time: bool) -> None:
        super().__init__()
        self.model = model
        self.knows_request_time = knows_request_time

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """`[B, items]` scores at next-item, and `[B, labels]` probabilities at engagement."""
        batch = self.batch(inputs, lambda _, shares: (shares[..., None] * inputs["live"]).sum(1))
        if isinstance(self.model, NextItemModel):
            return self.model.scorer(batch)(slice(None))
        logits: Tensor = self.model(batch)
        return logits.sigmoid()

    def batch(
        self, inputs: dict[str, Tensor], live_scores: Any = None, lengths: Tensor | None = None
    ) -> Batch:
        """Each row's last step is scored. `live_scores` is as `Experts.scores`."""
        model, numbers = self.model, inputs["item"]
        item = numbers * (numbers < model.items.num_embeddings)  # a new item has no embedding
        inputs = inputs | {"item": item}
        rows, length = item.shape
        key = query = self._tokens(inputs, first=0)
        if "visible" in inputs:
            key = query = replace(key, position=inputs["visible"])
        if isinstance(model, NextItemModel) and self.knows_request_time:
            query = replace(self._tokens(inputs, first=1), one_ahead=True)
        starts = torch.arange(rows, device=item.device) * length
        return Batch(
            item=item,
            labels=inputs.get("labels", key.features),
            query=query,
            key=key,
            scored=starts + (length if lengths is None else lengths) - 1,
            target_item=item[:, -1],
            events=_NO_EVENTS,
            counted=inputs.get("counted"),
            visible=inputs.get("visible"),
            experts=Experts(numbers, live_scores),
        )

    def side_by_side(self, inputs: dict[str, Tensor], history: int) -> Batch:
        """Return one row, in which every step after the first `history` is scored."""
        batch = self.batch(inputs)
        scored = torch.arange(history, batch.item.shape[1])
        return replace(batch, scored=scored, keys=max(1, history))

    def _tokens(self, inputs: dict[str, Tensor], first: int) -> Tokens:
        steps = slice(first, first + inputs["item"].shape[1])
        tokens = Tokens.from_times(
            inputs["time"][:, steps],
            self.model.encoding.dims,
            utc_offset=inputs["utc_offset"][:, steps],
            item=inputs["item"],
            category=inputs["category"],
            features=inputs.get("features"),
        )
        return replace(tokens, fraction=inputs["fraction"][:, steps])


def as_tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    """A model with no features has no such input."""
    kept = (name for name, array in arrays.items() if name != "features" or array.shape[-1])
    return {name: torch.from_numpy(np.array(arrays[name], order="C")) for name in kept}
