"""Cross-entropy over a catalogue, without ever holding all the logits."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.model.native import address, library

_SOURCE = Path(__file__).with_name("softmax.c")
_CPU_LOGITS = 1 << 18
"""Logits held at once: on a CPU few enough to stay in cache, elsewhere enough to fill it."""
_GPU_LOGITS = 1 << 26
_MIN_ROWS = 64


def rows_per_chunk(items: int, device: torch.device) -> int:
    """Many rows share one pass over the table, unless even those would not fit in memory."""
    budget = _CPU_LOGITS if device.type == "cpu" else _GPU_LOGITS
    return max(1, budget // items, min(_MIN_ROWS, _GPU_LOGITS // items))


def _softmax_error(logits: Tensor, target: Tensor, losses: Tensor) -> Tensor:
    """Softmax minus one-hot, which may overwrite `logits`. Each row's loss goes into `losses`."""
    if logits.is_cpu and logits.dtype == torch.float32 and (kernel := library(_SOURCE)):
        pointers = map(address, (logits, target, losses))
        kernel.softmax_error(*map(ctypes.c_int64, logits.shape), torch.get_num_threads(), *pointers)
        return logits
    log_p, own = logits.log_softmax(1), target[:, None]
    losses.copy_(-log_p.gather(1, own)[:, 0])
    return log_p.exp_().scatter_add_(1, own, log_p.new_full(own.shape, -1))


class _ChunkedCrossEntropy(torch.autograd.Function):
    """The loss is the graph's last step, so each chunk's gradient is taken while it is at hand."""

    @staticmethod
    def forward(
        ctx: Any, state: Tensor, table: Tensor, target: Tensor, also: Tensor | None
    ) -> Tensor:
        grad_state, grad_table = torch.empty_like(state), torch.zeros_like(table)
        losses = state.new_empty(len(state))
        step = rows_per_chunk(len(table), state.device)
        columns = table.T.contiguous()
        for rows in (slice(start, start + step) for start in range(0, len(state), step)):
            logits = (state[rows] @ columns).to(state.dtype)
            error = _softmax_error(logits, target[rows], losses[rows])
            grad_state[rows], weighted = error @ table, state[rows]
            if also is not None:  # the gradient counts by the softmax's share of the probability
                share = (-losses[rows] - also[rows]).sigmoid()[:, None]
                grad_state[rows] *= share
                weighted = weighted * share
            grad_table += error.T @ weighted
        grad_also = None if also is None else -(also + losses).sigmoid()
        ctx.save_for_backward(grad_state, grad_table, grad_also)
        return _total(-losses, also)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, Tensor | None]:
        grad_state, grad_table, grad_also = ctx.saved_tensors
        grad_also = None if grad_also is None else grad * grad_also
        return grad * grad_state, grad * grad_table, None, grad_also


def _total(log_p: Tensor, also: Tensor | None) -> Tensor:
    return -(log_p if also is None else torch.logaddexp(log_p, also)).sum()


_chunked: Callable[..., Tensor] = _ChunkedCrossEntropy.apply


def full_cross_entropy(
    state: Tensor, table: Tensor, target: Tensor, also: Tensor | None = None
) -> Tensor:
    """`cross_entropy(state @ table.T, target, reduction="sum")`.

    `also` is the logarithm of a probability to add to each target's, for a mixture.
    """
    return _chunked(state.to(table.dtype), table, target.contiguous(), also)


def sampled_cross_entropy(
    state: Tensor,
    table: Tensor,
    target: Tensor,
    sample: Tensor,
    q: Tensor,
    also: Tensor | None = None,
) -> Tensor:
    """The same, estimated from `sample`, which was drawn with probabilities `q`.

    Subtracting log(n q) from each sampled logit makes their summed exponentials an unbiased
    estimate of those of all the other items. A draw of the target itself is masked.
    """
    own = (state * table[target]).sum(1, keepdim=True).float()
    others = (state @ table[sample].T).float() - (len(sample) * q[sample]).log()
    others = others.masked_fill(sample == target[:, None], -torch.inf)
    return _total(torch.cat([own, others], dim=1).log_softmax(1)[:, 0], also)
