"""Causal attention with an encoding applied: the one place where its hooks meet the model."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention, silu

from bench.model.encoding import Encoding
from bench.model.rotation import Rotation
from bench.model.tokens import Tokens


class Attention:
    """One batch's attention. Angles, biases and masks are made here once, for every layer.

    Each query sees a prefix of the keys: up to its own step, or with `strict` up to the one
    before. `visible`, `[B, S]`, shortens the prefixes further. A query that sees none gets zeros.
    """

    def __init__(
        self,
        encoding: Encoding,
        query: Tokens,
        key: Tokens,
        strict: bool,
        scale: float = 0.0,
        visible: Tensor | None = None,
        item: Tensor | None = None,
    ) -> None:
        self.encoding = encoding
        self.strict = strict
        self.scale = (scale or encoding.dims.head**-0.5) * encoding.logit_scale
        self.item = item
        device = key.time.device
        with torch.autocast(device.type, enabled=False):
            query_angles, key_angles = encoding.both_angles(query, key)
            self.bias = encoding.bias(query, key)
            self.relations = encoding.relations(query, key)
        self.rotate_keys = None if key_angles is None else Rotation.by(key_angles)
        self.rotate_queries = self.rotate_keys
        if query_angles is not key_angles:
            self.rotate_queries = None if query_angles is None else Rotation.by(query_angles)

        self.by_content = encoding.overrides("logits") or encoding.overrides("values")
        self.fused = self.bias is None and not self.by_content and visible is None
        self.steps = torch.arange(key.time.shape[1], device=device)
        self.visible = (self.steps + int(not strict))[None] if visible is None else visible
        self.is_blind = self.visible == 0
        """`[B or 1, S]`: the queries that see no key."""
        self._hidden: Tensor | None = None
        self._mask: Tensor | None = None

    @property
    def hidden(self) -> Tensor:
        """`[B or 1, 1, S, S]`. A blind query keeps one key here, so that its softmax is finite."""
        if self._hidden is None:
            self._hidden = self.steps >= self.visible.clamp(min=1)[:, None, :, None]
        return self._hidden

    @property
    def mask(self) -> Tensor:
        """The encoding's bias, with -inf where `hidden`."""
        if self._mask is None:
            bias = self.steps.new_zeros((), dtype=torch.float32) if self.bias is None else self.bias
            self._mask = torch.where(self.hidden, -torch.inf, bias)
        return self._mask

    @cached_property
    def same_item(self) -> Tensor:
        """`[B, 1, S, S]`, 1 where query and key have one item. Unseen items only share an id."""
        if self.item is None:
            return self.steps.new_zeros((1, 1, 1, 1), dtype=torch.float32)
        known = torch.where(self.item > 0, self.item, -1)
        return (self.item[:, None, :, None] == known[:, None, None, :]).float()

    def rotated(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        if self.rotate_keys and self.rotate_queries is self.rotate_keys:
            return self.rotate_keys.both(q, k)
        q = self.rotate_queries(q) if self.rotate_queries else q
        return q, self.rotate_keys(k) if self.rotate_keys else k

    def logits(self, layer: int, q: Tensor, k: Tensor, bonus: Tensor | None = None) -> Tensor:
        """`[B, H, S, S]` with -inf where `hidden`, from `[B, S, H, D]`.

        `bonus`, `[H]`, is added for the keys of the query's own item.
        """
        q, k = (each.transpose(1, 2) for each in self.rotated(q, k))
        logits = (q * self.scale) @ k.transpose(2, 3) + self.mask
        if bonus is not None:
            logits = torch.addcmul(logits, bonus[:, None, None], self.same_item)
        if not self.encoding.overrides("logits"):
            return logits
        logits = self.encoding.logits(layer, logits, q, self.relations)
        return torch.where(self.hidden, -torch.inf, logits)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Softmax attention, `[B, S, H, D]` in and out."""
        if self.fused:
            return self._without_mask(*self.rotated(q, k), v)
        # For a mask with a gradient, PyTorch's CPU fallback is slower than doing it by hand.
        if self.by_content or (self.mask.requires_grad and q.device.type == "cpu"):
            return self._mix(layer, self.logits(layer, q, k).softmax(-1), v)
        q, k, v = (each.transpose(1, 2) for each in (*self.rotated(q, k), v))
        out = scaled_dot_product_attention(q, k, v, self.mask.to(q.dtype), scale=self.scale)
        return self._zero_where_blind(out.transpose(1, 2))

    def or_nothing(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, nothing: Tensor, bonus: Tensor
    ) -> Tensor:
        """Softmax attention with one more key, which has the logit `nothing`, `[H]`, and no value.

        Weights then need not add up to 1, so a bias can weaken all the evidence at once.
        """
        logits = self.logits(layer, q, k, bonus)
        last = nothing[:, None, None].expand(*logits.shape[:-1], 1)
        return self._mix(layer, torch.cat([logits, last], dim=-1).softmax(-1), v)

    def pointwise(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """With each key weighted by the SiLU of its own logit, and no softmax."""
        return self._mix(layer, silu(self.logits(layer, q, k).masked_fill(self.hidden, 0.0)), v)

    def _mix(self, layer: int, weights: Tensor, v: Tensor) -> Tensor:
        """Weights beyond the last event's are of keys with no value."""
        length = v.shape[1]
        if weights.shape[-1] > length:  # padding the values is cheaper than cutting the weights
            v = pad(v, (0, 0, 0, 0, 0, weights.shape[-1] - length))
        out = weights.to(v.dtype) @ v.transpose(1, 2)
        term = self.encoding.values(layer, weights[..., :length], self.relations)
        out = out if term is None else out + term.to(out.dtype)
        return self._zero_where_blind(out.transpose(1, 2))

    def _zero_where_blind(self, out: Tensor) -> Tensor:
        return out.masked_fill(self.is_blind[:, :, None, None], 0.0) if self.strict else out

    def _without_mask(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if not self.strict:
            return self._causal(q, k, v)
        if q.shape[1] == 1:
            return (q + k + v) * 0  # zeros that keep every parameter in the graph
        # Shifting the queries by one step keeps the mask-free kernel.
        return pad(self._causal(q[:, 1:], k[:, :-1], v[:, :-1]), (0, 0, 0, 0, 1, 0))

    def _causal(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        out = scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)
        return out.transpose(1, 2)
