"""TGAT's functional time encoding, after Bochner's theorem."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from bench import DAY, Dims, Encoding, Layer, Range, SearchSpace, Tokens, register_encoding


class Waves(NamedTuple):
    """The cosines and sines of each query's and each key's time.

    Φ(tᵢ − tⱼ) is the sum of query[i] · key[j] over cos and sin, so no vector per pair is needed.
    """

    query: Tensor  # [B, S, 2, model]
    key: Tensor


@register_encoding("bochner")
class Bochner(Encoding):
    """Learned cosines of the time gap, projected into each key and value.

    We leave out TGAT's edge features, so that the encoding reads only time.
    """

    paper = "Xu et al. 2020 (TGAT), arXiv:2002.07962"
    formula = "(q + Wᵠ Φ(0))·(k + Wᴷ Φ(Δt)), v + Wⱽ Φ(Δt); Φₖ(Δt) = cos(ωₖΔt + bₖ)"
    search_space: ClassVar[SearchSpace] = {"decades": Range(5.0, 10.0)}

    def __init__(self, dims: Dims, decades: float = 9.0) -> None:
        super().__init__(dims)
        self.omega = nn.Parameter(torch.logspace(0, -decades, dims.model))
        self.phase = nn.Parameter(torch.zeros(dims.model))
        shape = (3, dims.layers, dims.heads, dims.head, dims.model)
        weights = torch.empty(shape).uniform_(-1, 1) / (2 * dims.model) ** 0.5
        self.query, self.key, self.value = (nn.Parameter(each.clone()) for each in weights)

    def relations(self, query: Tokens, key: Tokens) -> Waves:
        def waves(tokens: Tokens, phase: Tensor | int) -> Tensor:
            origin = self.dims.time_origin
            # Counting from the window's first event keeps the gradient of ω exact in float32.
            days = tokens.if_timed(tokens.days_since(origin) - key.days_since(origin)[:, :1])
            angle = (DAY * days + tokens.fraction)[..., None] * self.omega + phase
            return torch.stack([angle.cos(), angle.sin()], dim=2).float()

        return Waves(waves(query, self.phase), waves(key, 0))

    def layer_qk(self, layer: Layer) -> tuple[Tensor, Tensor]:
        return layer.q + self.query[layer.index] @ self.phase.cos(), layer.k

    def layer_logits(self, layer: Layer, logits: Tensor) -> Tensor:
        projected = torch.einsum("bihd,hdm->bhim", layer.q, self.key[layer.index])
        left = (projected[..., None, :] * layer.relations.query[:, None]).flatten(3)
        right = layer.relations.key.flatten(2).transpose(1, 2)[:, None]
        term: Tensor = left @ right * layer.scale
        return logits + term

    def layer_values(self, layer: Layer, weights: Tensor) -> Tensor:
        mixed = (weights.float() @ layer.relations.key.flatten(2)[:, None]).unflatten(-1, (2, -1))
        phi = (mixed * layer.relations.query[:, None]).sum(3)  # [B, H, S, model]
        return torch.einsum("bhim,hdm->bihd", phi, self.value[layer.index])
