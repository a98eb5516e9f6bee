"""Causal attention with an encoding applied: the one place where its hooks meet the model."""

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from bench.model.encoding import Encoding
from bench.model.rotation import Rotation
from bench.model.tokens import Tokens


class Attention:
    """One batch's attention. Angles, biases and masks are made here once, for every layer.

    With `strict`, an event sees only earlier ones, and the first gets zeros.
    """

    def __init__(
        self, encoding: Encoding, query: Tokens, key: Tokens, strict: bool, scale: float = 0.0
    ) -> None:
        self.encoding = encoding
        self.strict = strict
        self.scale = (scale or encoding.dims.head**-0.5) * encoding.logit_scale
        device = key.time.device
        with torch.autocast(device.type, enabled=False):
            query_angles, key_angles = encoding.both_angles(query, key)
            bias = encoding.bias(query, key)
            self.relations = encoding.relations(query, key)
        self.rotate_keys = None if key_angles is None else Rotation.by(key_angles)
        self.rotate_queries = self.rotate_keys
        if query_angles is not key_angles:
            self.rotate_queries = None if query_angles is None else Rotation.by(query_angles)

        self.by_content = encoding.overrides("logits") or encoding.overrides("values")
        self.fused = bias is None and not self.by_content
        if not self.fused:
            steps = torch.arange(key.time.shape[1], device=device)
            # Under `strict` the first query keeps one key so that its softmax is finite.
            self.hidden = steps > (steps[:, None] - int(strict)).clamp(min=0)
            bias = torch.zeros((), device=device) if bias is None else bias
            self.mask = torch.where(self.hidden, -torch.inf, bias)

    def rotated(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        if self.rotate_keys and self.rotate_queries is self.rotate_keys:
            return self.rotate_keys.both(q, k)
        q = self.rotate_queries(q) if self.rotate_queries else q
        return q, self.rotate_keys(k) if self.rotate_keys else k

    def logits(self, layer: int, q: Tensor, k: Tensor) -> Tensor:
        """`[B, H, S, S]`, from rotated `[B, H, S, D]`. The fused path has no mask to add."""
        logits = (q * self.scale) @ k.transpose(2, 3)
        if self.fused:
            return logits
        logits = logits + self.mask
        if not self.encoding.overrides("logits"):
            return logits
        logits = self.encoding.logits(layer, logits, q, self.relations)
        return torch.where(self.hidden, -torch.inf, logits)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """`[B, S, H, D]` in and out."""
        q, k = self.rotated(q, k)
        if not self.fused:
            out = self._masked(layer, q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
            out = out.transpose(1, 2)
            return _after_zeros(out[:, 1:]) if self.strict else out
        if not self.strict:
            return self._causal(q, k, v)
        if q.shape[1] == 1:
            return (q + k + v) * 0  # zeros that keep every parameter in the graph
        # Shifting the queries by one step keeps the mask-free kernel.
        return _after_zeros(self._causal(q[:, 1:], k[:, :-1], v[:, :-1]))

    def _causal(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        out = scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)
        return out.transpose(1, 2)

    def _masked(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        # For a mask with a gradient, PyTorch's CPU fallback is slower than the lines below.
        if not self.by_content and not (self.mask.requires_grad and q.device.type == "cpu"):
            return scaled_dot_product_attention(q, k, v, self.mask.to(q.dtype), scale=self.scale)
        weights = self.logits(layer, q, k).softmax(-1)
        out = weights.to(v.dtype) @ v
        term = self.encoding.values(layer, weights, self.relations)
        return out if term is None else out + term.to(out.dtype)


def _after_zeros(x: Tensor) -> Tensor:
    return pad(x, (0, 0, 0, 0, 1, 0))
