"""From a pointer's weights on a window's events to scores of the catalogue's items."""

from typing import NamedTuple

import torch
from torch import Tensor

from bench.nn.native import Kernels

KERNELS = Kernels("pointer.c")


class Call(NamedTuple):
    """The kernel's struct of this name."""

    rows: int
    length: int
    columns: int
    items: int
    kept: int
    tensors: tuple[Tensor, ...]


def add_pointer(
    scores: Tensor, item: Tensor, habit: Tensor, neighbours: Tensor, table: tuple[Tensor, Tensor]
) -> None:
    """In place. The next three are `[rows, S]`, and `table` is as `Neighbours.padded`."""
    items, weights = table
    is_plain = (item.dtype, items.dtype, items.shape) == (torch.int64, torch.int32, weights.shape)
    if (
        not habit.requires_grad
        and KERNELS.can_take(scores, habit, neighbours, weights)
        and is_plain
    ):
        given = (tensor.contiguous() for tensor in (item, habit, neighbours, items, weights))
        (rows, length), (known, kept) = item.shape, items.shape
        KERNELS.call(
            "add_pointer", Call(rows, length, scores.shape[1], known, kept, (*given, scores))
        )
        return
    in_table = item * (item < len(items))  # row 0 is empty
    spread = neighbours[:, :, None] * weights[in_table]
    scores.scatter_add_(1, items[in_table].flatten(1).long(), spread.flatten(1))
    scores.scatter_add_(1, item, habit)
