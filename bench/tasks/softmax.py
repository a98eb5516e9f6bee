"""Cross-entropy over a catalogue, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor

_CPU_LOGITS = 1 << 18
"""Logits held at once: on a CPU few enough to stay in cache, elsewhere enough to fill it."""
_GPU_LOGITS = 1 << 26
_MIN_ROWS = 64


def rows_per_chunk(items: int, device: torch.device) -> int:
    """Many rows share one pass over the table, unless even those would not fit in memory."""
    budget = _CPU_LOGITS if device.type == "cpu" else _GPU_LOGITS
    return max(1, budget // items, min(_MIN_ROWS, _GPU_LOGITS // items))


class _ChunkedCrossEntropy(torch.autograd.Function):
    """The loss is the graph's last step, so each chunk's gradient is taken while it is at hand."""

    @staticmethod
    def forward(ctx: Any, state: Tensor, table: Tensor, target: Tensor) -> Tensor:
        grad_state, grad_table = torch.empty_like(state), torch.zeros_like(table)
        loss = state.new_zeros(())
        step = rows_per_chunk(len(table), state.device)
        for start in range(0, len(state), step):
            rows, own = state[start : start + step], target[start : start + step, None]
            log_p = (rows @ table.T).log_softmax(1, dtype=state.dtype)
            loss -= log_p.gather(1, own).sum()
            error = log_p.exp_().scatter_add_(1, own, log_p.new_full(own.shape, -1))
            grad_state[start : start + step] = error @ table
            grad_table += error.T @ rows
        ctx.save_for_backward(grad_state, grad_table)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        grad_state, grad_table = ctx.saved_tensors
        return grad * grad_state, grad * grad_table, None


def full_cross_entropy(state: Tensor, table: Tensor, target: Tensor) -> Tensor:
    """`cross_entropy(state @ table.T, target, reduction="sum")`."""
    loss: Tensor = _ChunkedCrossEntropy.apply(state.to(table.dtype), table, target)
    return loss


def sampled_cross_entropy(
    state: Tensor, table: Tensor, target: Tensor, sample: Tensor, q: Tensor
) -> Tensor:
    """The same, estimated from `sample`, which was drawn with probabilities `q`.

    Subtracting log(n q) from each sampled logit makes their summed exponentials an unbiased
    estimate of those of all the other items. A draw of the target itself is masked.
    """
    own = (state * table[target]).sum(1, keepdim=True).float()
    others = (state @ table[sample].T).float() - (len(sample) * q[sample]).log()
    others = others.masked_fill(sample == target[:, None], -torch.inf)
    return -torch.cat([own, others], dim=1).log_softmax(1)[:, 0].sum()
