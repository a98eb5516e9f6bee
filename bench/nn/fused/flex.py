"""Fused softmax attention through PyTorch's FlexAttention, for CUDA."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

from bench.nn.encoding import BiasForm
from bench.nn.fused.attention import Window, per_head
from bench.nn.native import require_trainable


@cache
def _flex(device_type: str) -> Any:
    """Return the function `flex_attention`, compiled if the device is CUDA."""
    return torch.compile(flex_attention) if device_type == "cuda" else flex_attention


def attend(
    window: Window,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    form: BiasForm | None,
    sink: Tensor | None,
    bonus: Tensor | None,
) -> Tensor:
    """Return the `[B, S, H, D]` output of softmax attention, computed by FlexAttention.

    `form` is a declared bias, and `sink` the `[H]` logit of an attention sink. `bonus`, `[H]`, is
    added for keys with the query's own item. The window must be regular (see `Window.is_regular`),
    and must have no `bias` tensor.
    """
    if q.requires_grad:
        require_trainable(q.device.type)
    rows, length, heads, _ = q.shape
    if form is None:
        form = BiasForm()
    by_distance, by_time, decay, timescale, bonus = per_head(heads, *form.tensors, bonus)
    query, key = window.query, window.key
    item, key_item = window.item, window.key_item
    prefix = window.visible.expand(rows, length).contiguous()
    position = key.position.contiguous()

    def with_terms(logit: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        """Return the logit of query i and key j, in row b and head h, with every bias added."""
        seconds = (query.time[b, i] - key.time[b, j]).float()
        if by_distance is not None:
            distance = position[b, i] - position[b, j]
            logit = logit + by_distance[h, distance.clamp(0, by_distance.shape[1] - 1)]
        if by_time is not None:
            logit = logit + by_time[h, form.bucket(seconds)]
        if decay is not None and timescale is not None:
            gap = (seconds + (query.fraction[b, i] - key.fraction[b, j])).clamp(min=0)
            logit = logit - decay[h] * (gap / timescale[h]).log1p()
        if bonus is not None and item is not None and key_item is not None:
            logit = logit + bonus[h] * (item[b, i] == key_item[b, j])
        return logit

    def is_visible(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return j < prefix[b, i]

    mixed, extras = _flex(q.device.type)(
        q.transpose(1, 2),
        k.transpose(1, 2),
        v.transpose(1, 2),
        score_mod=with_terms,
        block_mask=create_block_mask(is_visible, rows, None, length, length, q.device),
        scale=window.scale,
        return_aux=AuxRequest(lse=sink is not None),
    )
    out: Tensor = mixed
    if sink is not None:  # the sink takes its share of the weight from all the others
        out = out * (extras.lse - sink[:, None]).sigmoid()[..., None].to(out.dtype)
    return out.transpose(1, 2)
