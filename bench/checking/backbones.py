"""What must hold of every backbone: no state depends on what its event may not see."""

from dataclasses import replace

import torch
from torch import Tensor

from bench.checking.toy_model import DIMS, Sample, differ
from bench.model.attention import Attention
from bench.model.backbone import Architecture, Backbone
from bench.model.encoding import Encoding
from bench.model.tokens import Tokens

_LENGTH, _KEPT = 8, 4


def backbone_fault(cls: type[Backbone], shape: Architecture) -> str:
    """The fault with its mend, or nothing."""
    length = min(_LENGTH, shape.max_length)
    kept = min(_KEPT, length)
    dims = replace(DIMS, model=shape.width, heads=shape.heads, head=0, layers=shape.layers)
    sample, other = (Sample.random(dims, length, seed) for seed in (0, 1))
    tokens = Tokens.from_times(sample.times[:, :-1], dims)
    backbone = cls(shape)
    for parameter in backbone.parameters():
        parameter.detach().add_(torch.randn_like(parameter), alpha=0.2)

    def states(x: Tensor, actions: Tensor) -> Tensor:
        torch.manual_seed(0)  # the same dropout
        attention = Attention(Encoding(dims), tokens, tokens, strict=shape.has_actions)
        out: Tensor = backbone(x.clone(), attention, actions.clone() if shape.has_actions else None)
        return out

    def changed_from(step: int, values: Tensor) -> Tensor:
        return torch.cat([values[:, :step], other.x[:, step:]], dim=1)

    actions = sample.x.flip(-1)
    usual = states(sample.x, actions)
    if usual.shape != sample.x.shape:
        return f"`forward` returns {list(usual.shape)}. Return the shape of x, [B, S, width]."
    if not usual.isfinite().all():
        return "`forward` returns NaN or infinity."
    if differ(usual[:, :kept], states(changed_from(kept, sample.x), actions)[:, :kept]):
        return "a state depends on later events. Let events meet only through `attention`."
    if differ(usual[:, :kept], states(sample.x, changed_from(kept - 1, actions))[:, :kept]):
        return "a state depends on its own event's labels. Put `actions` into the values only."
    return ""
