"""A task's model as a function of plain tensors, which answers for each window's last step."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from bench.nn.tokens import Tokens
from bench.tasks.batch import Batch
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
        item, model = inputs["item"], self.model
        rows, length = item.shape
        key = query = self._tokens(inputs, first=0)
        if isinstance(model, NextItemModel) and self.knows_request_time:
            query = replace(self._tokens(inputs, first=1), one_ahead=True)
        last_steps = torch.arange(rows, device=item.device) * length + (length - 1)
        batch = Batch(
            item=item,
            labels=inputs.get("labels", key.features),
            query=query,
            key=key,
            scored=last_steps,
            target_item=item[:, -1],
            events=_NO_EVENTS,
            counted=inputs.get("counted"),
            visible=inputs.get("visible"),
        )
        if isinstance(model, NextItemModel):
            return model.scorer(batch)(slice(None))
        logits: Tensor = model(batch)
        return logits.sigmoid()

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
