import torch

from bench import Dims, Encoding, Tokens, register_encoding


@register_encoding("recency-bias")
class RecencyBias(Encoding):
    """Each head learns how fast attention fades with elapsed time."""

    def __init__(self, dims: Dims, initial_rate: float = 0.1) -> None:
        super().__init__(dims)
        self.rate = torch.nn.Parameter(torch.full((dims.heads, 1, 1), initial_rate))

    def bias(self, query: Tokens, key: Tokens) -> torch.Tensor:
        elapsed = (query.time[:, :, None] - key.time[:, None, :]).clamp(min=0)
        return -self.rate * elapsed.float().log1p()[:, None]
