"""The Forgetting Transformer: each event decides how much of the past is kept."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bench import Dims, Encoding, Layer, Range, SearchSpace, register_encoding


@register_encoding("fox")
class Fox(Encoding):
    """A forget gate per layer and head, whose logarithms add up between key and query."""

    paper = "Lin et al. 2025, arXiv:2503.02130"
    formula = "logit + Σ ln σ(w·xₗ + b) over l = j+1…i"
    search_space: ClassVar[SearchSpace] = {"initial_bias": Range(0.0, 5.0)}

    def __init__(self, dims: Dims, initial_bias: float = 0.0) -> None:
        super().__init__(dims)
        self.w = nn.Parameter(0.02 * torch.randn(dims.layers, dims.model, dims.heads))
        self.b = nn.Parameter(torch.full((dims.layers, dims.heads), float(initial_bias)))

    def layer_logits(self, layer: Layer, logits: Tensor) -> Tensor:
        log_gates = nn.functional.logsigmoid(layer.x @ self.w[layer.index] + self.b[layer.index])
        total = layer.key.running_sum(log_gates).transpose(1, 2)  # [B, H, S]
        return logits + (total[..., :, None] - total[..., None, :])
