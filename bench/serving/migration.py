"""Reading the exports of earlier formats into today's model, so that they answer as they did."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from bench.data.live import EXPERTS, TIMESCALES
from bench.records.setup import without_retired
from bench.tasks.backbones import BACKBONES
from bench.tasks.next_item.task import NextItem

_NO_SHARE = -1e4


def migrate(
    version: int, body: dict[str, Any], vocabularies: dict[str, Any], weights: dict[str, Tensor]
) -> None:
    """In place. Item rates stay as they were stored, and the mixture's new experts get no share."""
    if version == 1:
        body["settings"], retired = without_retired(body["settings"])
        body["sees_tied_labels"] = "tied_labels" in dict(retired)
        body["plugins"] = dict.fromkeys(body["plugins"], "")  # its hashes compare with none
    sees_all = body.pop("sees_tied_labels") or body["task"] == "next-item"
    body["hides"] = "nothing" if sees_all else "the same second"
    vocabularies["trends"] = [[0.0] * len(vocabularies["items"]) for _ in TIMESCALES]
    backbone = dict(BACKBONES.items()).get(body["settings"]["backbone"])
    if body["task"] == NextItem.name and backbone and NextItem.model_class(backbone).reads_counts:
        weights |= _as_mixture(weights, body["settings"]["heads"])


def _as_mixture(weights: dict[str, Tensor], heads: int) -> dict[str, Tensor]:
    """The gate had the softmax and habit. Where seen items were excluded, there was no gate."""
    rows, width = weights["items.weight"].shape
    gate = weights.get("gates.weight", torch.zeros(1, width))
    added = 1 + 2 * heads + EXPERTS - len(gate)
    return {
        "query_key.weight": weights.get("query_key.weight", torch.zeros(2 * width, width)),
        "query_key.bias": weights.get("query_key.bias", torch.zeros(2 * width)),
        "gates.weight": pad(gate, (0, 0, 0, added)),
        "gates.bias": pad(weights.get("gates.bias", torch.zeros(1)), (0, added), value=_NO_SHARE),
        "neighbour_items": torch.zeros(rows, 1, dtype=torch.int32),
        "neighbour_weights": torch.zeros(rows, 1),
    }
