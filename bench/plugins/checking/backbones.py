"""What must hold of every backbone: no state depends on what its event may not see."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from bench.nn.attention import Attention
from bench.nn.backbone import Architecture, Backbone
from bench.nn.encoding import Encoding
from bench.plugins.checking.toy_model import DIMS, Sample, differ, in_pages, sees_own_page

_LENGTH, _KEPT = 8, 4


def backbone_fault(cls: type[Backbone], shape: Architecture) -> str:
    """The fault with its mend, or nothing."""
    length = min(_LENGTH, shape.max_length)
    kept = min(_KEPT, length)
    dims = replace(DIMS, model=shape.width, heads=shape.heads, head=0, layers=shape.layers)
    sample, other = (Sample.random(dims, length, seed) for seed in (0, 1))
    tokens, visible = in_pages(sample, dims)
    backbone = cls(shape)
    for parameter in backbone.parameters():
        parameter.detach().add_(torch.randn_like(parameter), alpha=0.2)

    def states(x: Tensor, actions: Tensor) -> Tensor:
        torch.manual_seed(0)  # the same dropout
        strict = shape.has_actions
        attention = Attention(
            Encoding(dims), tokens, tokens, strict, visible=visible if strict else None
        )
        out: Tensor = backbone(x.clone(), attention, actions.clone() if shape.has_actions else None)
        return out

    actions = sample.x.flip(-1)
    usual = states(sample.x, actions)
    if usual.shape != sample.x.shape:
        return f"`forward` returns {list(usual.shape)}. Return the shape of x, [B, S, width]."
    if not usual.isfinite().all():
        return "`forward` returns NaN or infinity."
    later_changed = torch.cat([sample.x[:, :kept], other.x[:, kept:]], dim=1)
    if differ(usual[:, :kept], states(later_changed, actions)[:, :kept]):
        return "a state depends on later events. Let events meet only through `attention`."
    if shape.has_actions and sees_own_page(partial(states, sample.x), actions, visible):
        return "a state depends on labels of its own timestamp. Put `actions` into the values only."
    return ""
