"""Causal attention with an encoding applied: the one place where its hooks meet the model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention, silu

from bench.errors import InputError
from bench.nn.encoding import BiasForm, DeclaredBias, Encoding, Layer, is_declared
from bench.nn.fused import attention as fused
from bench.nn.native import chosen_kernels
from bench.nn.rotation import Rotation
from bench.nn.tokens import Tokens, is_captured


class Attention:
    """One batch's attention. Angles, biases and masks are made here once, for every layer.

    Each query sees a prefix of the keys: up to its own step, or with `strict` up to the one
    before. `visible`, `[B, S]`, shortens the prefixes further. A query that sees none gets zeros.
    Each method takes `[B, S, H, D]`, and as `x` the input that they were projected from.

    With a key cache, `query` and `q` are the last few steps of `key`, and `k` is not yet rotated.
    If no query sees beyond the first so many `keys`, saying so saves work.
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
        keys: int = 0,
    ) -> None:
        self.encoding, self.strict, self.item = encoding, strict, item
        self.scale = (scale or encoding.dims.head**-0.5) * encoding.logit_scale
        self.edits_logits = encoding.overrides("logits") or encoding.overrides("layer_logits")
        self.edits_values = encoding.overrides("values") or encoding.overrides("layer_values")
        self.by_content = self.edits_logits or self.edits_values
        self.is_declared = is_declared(encoding)
        only_declares = self.is_declared and not encoding.overrides("layer_logits")
        self.fits_kernel = not self.edits_values and (only_declares or not self.edits_logits)

        device, length = key.time.device, key.time.shape[1]
        self._lengths, self.cached = (query.time.shape[1], length), length - query.time.shape[1]
        self._whole = query, key = query.after(key) if self.cached else query, key
        is_causal = visible is None
        if visible is None:
            visible = torch.arange(length, device=device)[None] + int(not strict)
        elif self.cached:
            visible = pad(visible, (self.cached, 0))
        with torch.autocast(device.type, enabled=False):
            query_angles, key_angles = encoding.both_angles(query, key)
        # Other hooks may count on a query for every key, so they are shown them all.
        takes_any_shape = self.fits_kernel and not encoding.overrides("layer_qk")
        self._first = self.cached if takes_any_shape and not encoding.overrides("bias") else 0
        self._keys = keys if takes_any_shape else 0
        if self._first:
            query, visible = query[:, self._first :], visible[:, self._first :]
            query_angles = None if query_angles is None else query_angles[:, self._first :]
        if self._keys:
            key, key_angles = key[:, :keys], None if key_angles is None else key_angles[:, :keys]
        self.query, self.key, self.visible = query, key, visible
        with torch.autocast(device.type, enabled=False):
            self.bias = encoding.bias(query, key)
        self.rotate_keys = None if key_angles is None else Rotation.by(key_angles)
        self.rotate_queries = self.rotate_keys
        if query_angles is not key_angles:
            self.rotate_queries = None if query_angles is None else Rotation.by(query_angles)

        self.fused = self.bias is None and self.fits_kernel and not (self._first or self._keys)
        """Whether attention can do without any S × S tensor."""
        self._needs_no_mask = self.fused and not self.by_content and is_causal
        self.steps = torch.arange(key.time.shape[1], device=device)
        self.is_blind = self.visible == 0
        """`[B or 1, S]`: the queries that see no key."""
        self._hidden: Tensor | None = None
        self._mask: Tensor | None = None
        self._relations: list[Any] = []
        self._window = fused.Window(query, key, self.visible, item, self.bias, self.scale)

    def embed(self, x: Tensor) -> Tensor:
        """The queries' input with the encoding's term, which may depend on the cached events."""
        padded = pad(x, (0, 0, self.cached, 0)) if self.cached else x
        return self.encoding.embed(padded, *self._whole)[:, self.cached :]

    @property
    def relations(self) -> Any:
        """Made at their first use, since the fused path has none for a declared bias."""
        if not self._relations:
            with torch.autocast(self.key.time.device.type, enabled=False):
                self._relations.append(self.encoding.relations(self.query, self.key))
        return self._relations[0]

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
            # CUDA's fused kernels take a mask only if its last stride is 1.
            self._mask = torch.where(self.hidden, -torch.inf, bias).contiguous()
        return self._mask

    @cached_property
    def same_item(self) -> Tensor:
        """`[B, 1, S, S]`, 1 where query and key have one item. Unseen items only share an id."""
        if self.item is None:
            return self.steps.new_zeros((1, 1, 1, 1), dtype=torch.float32)
        known = torch.where(self.item > 0, self.item, -1)[:, : self._keys or None]
        return (self.item[:, None, self._first :, None] == known[:, None, None, :]).float()

    def rotated(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        if self.rotate_keys and self.rotate_queries is self.rotate_keys:
            return self.rotate_keys.both(q, k)
        q = self.rotate_queries(q) if self.rotate_queries else q
        return q, self.rotate_keys(k) if self.rotate_keys else k

    def logits(
        self, layer: int, q: Tensor, k: Tensor, bonus: Tensor | None = None, x: Tensor | None = None
    ) -> Tensor:
        """`[B, H, S, S]` with -inf where `hidden`, for a pass that has no values.

        `bonus`, `[H]`, is added for the keys of the query's own item.
        """
        logits = self._logits(self._encoded(layer, q, k, torch.zeros_like(k), x), bonus)
        return logits[:, :, self.cached :] if self.cached > self._first else logits

    def at_steps(
        self, layer: int, q: Tensor, k: Tensor, steps: Tensor, values: Tensor | None, x: Tensor
    ) -> Tensor:
        """`[T, H, S]`: the softmax weights of the `steps`, which index the flattened `[B, S]`.

        With `values` of each one's own, `[T, C, S]`, it gives their `[T, H, C]` weighted sums.
        """
        encoded, form = self._encoded(layer, q, k, torch.zeros_like(k), x), self._form(layer)
        if self._takes_kernel(encoded, form, values) and fused.can_point(q, steps, values):
            pointing = fused.Pointing.of(q, steps, values)
            return fused.attend(self._window, encoded.q, encoded.k, k, form, None, None, pointing)
        logits = self._logits(encoded).transpose(1, 2).flatten(0, 1).index_select(0, steps)
        weights = logits.float().softmax(-1)
        if values is None:
            return weights
        return torch.stack([(weights * each[:, None]).sum(-1) for each in values.unbind(1)], -1)

    def __call__(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor | None = None
    ) -> Tensor:
        """Softmax attention, `[B, S, H, D]`."""
        return self._of_new_steps(self._softmax(self._encoded(layer, q, k, v, x)))

    def _softmax(self, encoded: Layer) -> Tensor:
        q, v = encoded.q, encoded.v
        if (out := self._by_kernel(encoded)) is not None:
            return out
        if self._needs_no_mask:
            return self._without_mask(encoded.q, encoded.k, v)
        # For a mask with a gradient, PyTorch's CPU fallback is slower than doing it by hand.
        if self.by_content or (self.mask.requires_grad and q.device.type == "cpu"):
            return self._mix(encoded, self._logits(encoded).softmax(-1))
        q, k, v = (tensor.transpose(1, 2) for tensor in (encoded.q, encoded.k, v))
        out = scaled_dot_product_attention(q, k, v, self.mask.to(q.dtype), scale=self.scale)
        return self._zero_where_blind(out.transpose(1, 2))

    def with_sink(
        self,
        layer: int,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        sink: Tensor,
        bonus: Tensor,
        x: Tensor | None = None,
    ) -> Tensor:
        """Softmax attention with a sink: one more key, with the `[H]` logit `sink` and no value.

        Weights then need not add up to 1, so a bias can weaken all the evidence at once.
        """
        encoded = self._encoded(layer, q, k, v, x)
        if (out := self._by_kernel(encoded, sink, bonus)) is not None:
            return self._of_new_steps(out)
        logits = self._logits(encoded, bonus)
        last = sink[:, None, None].expand(*logits.shape[:-1], 1)
        weights = torch.cat([logits, last], dim=-1).softmax(-1)
        return self._of_new_steps(self._mix(encoded, weights, valueless=1))

    def pointwise(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor | None = None
    ) -> Tensor:
        """With each key weighted by the SiLU of its own logit, and no softmax."""
        encoded = self._encoded(layer, q, k, v, x)
        weights = silu(self._logits(encoded).masked_fill(self.hidden, 0.0))
        return self._of_new_steps(self._mix(encoded, weights))

    def _of_new_steps(self, out: Tensor) -> Tensor:
        return out[:, self.cached :] if self.cached > self._first else out

    def _form(self, layer: int) -> BiasForm | None:
        return cast(DeclaredBias, self.encoding).bias_form(layer) if self.is_declared else None

    def _takes_kernel(self, layer: Layer, form: BiasForm | None, *terms: Tensor | None) -> bool:
        q, tensors = layer.q, (*terms, *(form.tensors if form else ()))
        operands = q, layer.k, layer.v, self.bias
        if not (self.fits_kernel and fused.KERNELS.can_take(*operands, *tensors)):
            return False
        # C checks no bounds, so any other shape is left to PyTorch.
        rows, length, heads, _ = q.shape
        bias_shape = () if self.bias is None else self.bias.shape
        bias_sizes = zip(bias_shape[::-1], (length, length, heads, rows), strict=False)
        return (
            q.numel() > 0
            and q.shape == layer.k.shape == layer.v.shape
            and self.key.time.shape == self.query.time.shape == (rows, length)
            and all(size in (1, whole) for size, whole in bias_sizes)
            and (form is None or self._window.is_regular)
        )

    def _by_kernel(
        self, layer: Layer, sink: Tensor | None = None, bonus: Tensor | None = None
    ) -> Tensor | None:
        """The layer's output from a fused kernel, if one applies."""
        form = self._form(layer.index)
        bonus = None if self.item is None else bonus
        inputs = (self._window, layer.q, layer.k, layer.v, form, sink, bonus)
        is_flex = self.fused and not is_captured() and chosen_kernels() == "flex"
        if is_flex and self._window.is_regular:
            from bench.nn.fused import flex

            return flex.attend(*inputs)
        if self._takes_kernel(layer, form, sink, bonus):
            return fused.attend(*inputs)
        return None

    def _encoded(self, index: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor | None) -> Layer:
        """The pass, with the queries and keys that are to be multiplied."""
        if (q.shape[1], k.shape[1]) != self._lengths:
            raise InputError(
                f"q and k have {q.shape[1]} and {k.shape[1]} steps, but their tokens have "
                f"{self._lengths[0]} and {self._lengths[1]}. Give each step its token."
            )
        if self.cached > self._first:
            q = pad(q, (0, 0, 0, 0, self.cached, 0))
            x = x if x is not None and x.shape[1] == k.shape[1] else None
        if self._keys:
            k, v = k[:, : self._keys], v[:, : self._keys]
        layer = Layer(index, q, k, v, self.query, self.key, None, self.visible, x)
        if self.encoding.overrides("layer_qk"):
            q, k = self._hook(self.encoding.layer_qk, layer)
        q, k = self.rotated(q.to(layer.q.dtype), k.to(layer.k.dtype))
        return replace(layer, q=q, k=k)

    def _hook(self, hook: Callable[..., Any], layer: Layer, *arguments: Tensor) -> Any:
        """What one of the encoding's per-layer hooks returns, in full precision."""
        with torch.autocast(layer.q.device.type, enabled=False):
            return hook(replace(layer.in_full_precision(), relations=self.relations), *arguments)

    def _logits(self, layer: Layer, bonus: Tensor | None = None) -> Tensor:
        q, k = layer.q.transpose(1, 2), layer.k.transpose(1, 2)
        logits = (q * self.scale) @ k.transpose(2, 3) + self.mask
        if bonus is not None:
            logits = torch.addcmul(logits, bonus[:, None, None], self.same_item)
        if not self.edits_logits:
            return logits
        logits = self._hook(self.encoding.layer_logits, layer, logits)
        return torch.where(self.hidden, -torch.inf, logits)

    def _mix(self, layer: Layer, weights: Tensor, valueless: int = 0) -> Tensor:
        """The last `valueless` weights are of keys with no value."""
        v = layer.v
        if valueless:  # padding the values is cheaper than cutting the weights
            v = pad(v, (0, 0, 0, 0, 0, valueless))
        out = (weights.to(v.dtype) @ v.transpose(1, 2)).transpose(1, 2)
        if self.edits_values:
            weights = weights[..., :-valueless] if valueless else weights
            term = self._hook(self.encoding.layer_values, layer, weights)
            out = out if term is None else out + term.to(out.dtype)
        return self._zero_where_blind(out)

    def _zero_where_blind(self, out: Tensor) -> Tensor:
        return out.masked_fill(self.is_blind[:, :, None, None], 0.0) if self.strict else out

    def _without_mask(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if not self.strict:
            return self._causal(q, k, v)
        if q.shape[1] == 1:  # zeros that keep every parameter in the graph
            return (v + (q + k).sum(-1, keepdim=True)) * 0
        # Shifting the queries by one step keeps the mask-free kernel.
        return pad(self._causal(q[:, 1:], k[:, :-1], v[:, :-1]), (0, 0, 0, 0, 1, 0))

    def _causal(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        out = scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)
        return out.transpose(1, 2)
