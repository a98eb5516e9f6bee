"""Softmax attention by `attention.c`, which never stores the S × S logits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from bench.nn.encoding import BiasForm
from bench.nn.native import LANES, Kernels, padded, summed_over_threads, threads_for
from bench.nn.tokens import Tokens

KERNELS = Kernels("attention.c")
_FINE_SECONDS = 1024


class Terms(NamedTuple):
    """What is added to the logits, in the kernel's order. Each has a row per head, or is None."""

    sink: Tensor | None
    bonus: Tensor | None
    decay: Tensor | None
    rate: Tensor | None
    by_distance: Tensor | None
    by_time: Tensor | None


@dataclass(frozen=True, eq=False)
class Window:
    """One batch's events as the kernel reads them, worked out once for all layers."""

    query: Tokens
    key: Tokens
    visible: Tensor
    item: Tensor | None
    bias: Tensor | None
    scale: float

    @cached_property
    def is_regular(self) -> bool:
        """Whether times and positions ascend, as the kernel assumes for a declared bias."""
        query, key = self.query, self.key
        if query.timed is not None or key.timed is not None:
            return False
        ascends = (key.order.diff() >= 0).all() and (query.time.diff() >= 0).all()
        return bool(ascends and (query.order == key.order).all())

    @cached_property
    def positions(self) -> Tensor | None:
        """The events' positions, or None where they count the steps, which is faster."""
        return None if (self.key.order.diff() == 1).all() else _int32(self.key.position)

    @cached_property
    def prefix(self) -> Tensor:
        """No query sees beyond its own step, whatever it was promised."""
        steps = torch.arange(1, self.key.time.shape[1] + 1)
        return self.visible.minimum(steps).expand_as(self.key.time).int().contiguous()

    @cached_property
    def key_item(self) -> Tensor | None:
        """Unseen items only share an id, so they match no query."""
        if self.item is None:
            return None
        return _int32(torch.where(self.item > 0, self.item, -1).expand_as(self.key.time))

    @cached_property
    def turned_bias(self) -> Tensor | None:
        """`[B or 1, H or 1, keys, LANES + queries]`."""
        if self.bias is None:
            return None
        length = self.key.time.shape[1]
        bias = self.bias[(None,) * (4 - self.bias.dim())].expand(-1, -1, length, length)
        return pad(bias.transpose(2, 3), (LANES, 0)).contiguous()

    @cached_property
    def whole_times(self) -> list[Tensor]:
        return [self._in_two_parts(tokens.time, 0) for tokens in (self.query, self.key)]

    @cached_property
    def exact_times(self) -> list[Tensor]:
        return [self._in_two_parts(side.time, side.fraction) for side in (self.query, self.key)]

    def _in_two_parts(self, time: Tensor, fraction: Tensor | int) -> Tensor:
        """Float32 holds either part exactly, so that their differences keep every second."""
        seconds = time - self.key.time[:, :1]
        fine = seconds % _FINE_SECONDS
        return torch.stack([(seconds - fine).float(), fine.float() + fraction], dim=-1)


class Pointing(NamedTuple):
    """In place of `v`: each query has its targets, and each of those has its own values."""

    first_target: Tensor | None = None
    """`[B · S + 1]`."""
    values: Tensor | None = None
    """`[T, channels, S]`. Without them, the weights themselves are given."""
    targets: int = 0
    channels: int = 0

    @classmethod
    def of(cls, q: Tensor, steps: Tensor, values: Tensor | None) -> "Pointing":
        first = torch.searchsorted(steps, torch.arange(q.shape[:2].numel() + 1))
        if values is None:
            return cls(first, None, len(steps), q.shape[1])
        return cls(first, values.contiguous(), len(steps), values.shape[1])


def can_point(q: Tensor, steps: Tensor, values: Tensor | None) -> bool:
    if values is None:
        fits = not q.requires_grad
    else:
        fits = values.shape[::2] == (len(steps), q.shape[1]) and not values.requires_grad
    return fits and bool((steps.diff() >= 0).all())


class _Pass(NamedTuple):
    """All of one call that has no gradient."""

    window: Window
    query_item: Tensor | None
    times: list[Tensor] | tuple[None, None]
    bucket_width: float
    pointing: Pointing


def attend(
    window: Window,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    form: BiasForm | None,
    sink: Tensor | None,
    bonus: Tensor | None,
    pointing: Pointing | None = None,
) -> Tensor:
    """`[B, S, H, D]`. A `bonus` needs the window's items."""
    form = form or BiasForm()
    rate = None if form.timescale is None else 1 / form.timescale
    heads = q.shape[2]
    terms = per_head(heads, sink, bonus, form.decay, rate, form.by_distance, form.by_time)
    times: list[Tensor] | tuple[None, None] = (None, None)
    if form.by_time is not None or form.decay is not None:
        times = window.whole_times if form.decay is None else window.exact_times
    item = None if bonus is None or window.item is None else _int32(window.item.expand(q.shape[:2]))
    apply: Any = _Attend.apply
    one_pass = _Pass(window, item, times, float(form.bucket_width), pointing or Pointing())
    out: Tensor = apply(one_pass, q, k, v, window.turned_bias, *terms)
    return out


def per_head(heads: int, *terms: Tensor | None) -> list[Tensor | None]:
    """Each term with a row for every head."""
    return [t if t is None else t.expand(heads, *t.shape[1:]).contiguous() for t in terms]


def _int32(x: Tensor) -> Tensor:
    return x.to(torch.int32, memory_format=torch.contiguous_format).contiguous()


class Operand(NamedTuple):
    """A tensor with its strides."""

    values: Tensor | None = None
    row: int = 0
    step: int = 0
    head: int = 0

    @classmethod
    def of(cls, x: Tensor | None) -> "Operand":
        if x is None:
            return cls()
        x = x if x.stride(-1) == 1 else x.contiguous()
        return cls(x, row=x.stride(0), step=x.stride(1), head=x.stride(2))

    @classmethod
    def of_bias(cls, bias: Tensor | None) -> "Operand":
        """Rows or heads that share it have the stride 0."""
        if bias is None:
            return cls()
        row, head = (bias.stride(axis) * (bias.shape[axis] > 1) for axis in (0, 1))
        return cls(bias, row=row, step=bias.stride(2), head=head)


class Gradients(NamedTuple):
    """What the backward pass fills."""

    grad_q: Tensor | None = None
    grad_k: Tensor | None = None
    grad_v: Tensor | None = None
    grad_terms: Tensor | None = None
    grad_bias: Tensor | None = None


def _table_sizes(terms: Terms) -> list[int]:
    return [0 if table is None else table.shape[1] for table in (terms.by_distance, terms.by_time)]


def _call(
    one_pass: _Pass,
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None],
    terms: Terms,
    out: Tensor,
    log_total: Tensor,
    grad_out: Tensor | None = None,
    gradients: Gradients | None = None,
) -> None:
    q, k, v, bias = operands
    window, threads = one_pass.window, threads_for(q)
    rows, length, heads, width = q.shape
    distances, buckets = _table_sizes(terms)
    positions = window.positions if distances else None
    scratch_size = 4 * padded(width) * (length + LANES) + 2 * padded(LANES + length)
    scratch_size += LANES * (2 * length + buckets + (0 if positions is None else distances))
    KERNELS.call(
        "attend",
        backward=gradients is not None,
        threads=threads,
        rows=rows,
        length=length,
        heads=heads,
        width=width,
        scale=float(window.scale),
        bucket_width=one_pass.bucket_width,
        q=Operand.of(q),
        k=Operand.of(k),
        v=Operand.of(v),
        grad_out=Operand.of(grad_out),
        bias=Operand.of_bias(bias),
        prefix=window.prefix,
        positions=positions,
        query_item=one_pass.query_item,
        key_item=None if one_pass.query_item is None else window.key_item,
        query_time=one_pass.times[0],
        key_time=one_pass.times[1],
        terms=terms,
        distances=distances,
        buckets=buckets,
        out=out,
        log_total=log_total,
        scratch=q.new_empty(threads, scratch_size),
        scratch_size=scratch_size,
        gradients=gradients or Gradients(),
        bias_size=0 if bias is None else bias.numel(),
        pointing=one_pass.pointing,
    )


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        one_pass: _Pass,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        *terms: Tensor | None,
    ) -> Tensor:
        log_total, (_, _, targets, channels) = q.new_empty(q.shape[:3]), one_pass.pointing
        out = q.new_zeros(targets, q.shape[2], channels) if channels else q.new_empty(q.shape)
        _call(one_pass, (q, k, v, bias), Terms(*terms), out, log_total)
        ctx.save_for_backward(q, k, v, bias, out, log_total, *terms)
        ctx.one_pass = one_pass
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, bias, out, log_total, *saved = ctx.saved_tensors
        terms, threads = Terms(*saved), threads_for(q)
        sizes = [1, 1, 1, 1, *_table_sizes(terms)]
        of_terms = q.new_zeros(threads, q.shape[2], sum(sizes))
        of_bias = q.new_zeros(threads, *bias.shape) if ctx.needs_input_grad[4] else None
        found = Gradients(
            grad_q=q.new_empty(q.shape),
            grad_k=q.new_empty(q.shape),
            grad_v=q.new_empty(q.shape),
            grad_terms=of_terms,
            grad_bias=of_bias,
        )
        is_pointer = ctx.one_pass.pointing.channels > 0
        grad_out = grad_out.contiguous() if is_pointer else grad_out
        _call(ctx.one_pass, (q, k, v, bias), terms, out, log_total, grad_out, found)
        parts = summed_over_threads(of_terms).split(sizes, dim=1)
        grad_terms = [
            None if term is None else part.reshape(term.shape)
            for term, part in zip(terms, parts, strict=True)
        ]
        grad_bias = None if of_bias is None else summed_over_threads(of_bias)
        grad_v = None if is_pointer else found.grad_v
        return None, found.grad_q, found.grad_k, grad_v, grad_bias, *grad_terms
