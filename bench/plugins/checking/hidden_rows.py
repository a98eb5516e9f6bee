"""Does a model read the rows of a window that a target may not know?

At engagement, a page's targets share one window. Attention hides them from each other, but a model
can still count or sum along the window. Such a model is safe only with a window for each target.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from bench.nn.attention import Attention
from bench.nn.backbone import Architecture, Backbone, Transformer
from bench.nn.encoding import Encoding
from bench.nn.tokens import Dims
from bench.plugins.checking.toy_model import (
    MakeEncoding,
    ToyBatch,
    ToyModel,
    differ,
    shake,
    sized_as,
)

FIX = (
    "Use tokens.position, tokens.previous(x) and tokens.running_sum(x) in place of a step's index, "
    "a shift and a cumulative sum."
)
ADVICE = (
    "it reads along the window, and so could see the hidden rows of a target's page. On a log with "
    f"pages, each such target gets a window of its own, which is many times slower. {FIX}"
)

_VISIBLE = (0, 0, 0, 3, 3, 3, 3, 5, 6, 9, 9, 9)
"""How many steps each step sees: pages, and two steps that wait for the labels before them."""
_TRIED = (2, 6, 7, 8, 11)
_TOLERANCE = 5e-5


def read_by_encoding(make: MakeEncoding, dims: Dims) -> bool:
    """Return whether a new encoding, with its parameters moved off their start, reads them."""
    with torch.random.fork_rng(devices=[]):
        encoding = ToyModel(make, dims).encoding
    return read_by_module(encoding.eval()) or read_by_module(encoding.train())


def read_by_module(encoding: Encoding) -> bool:
    """Return whether this very encoding reads hidden rows, in the mode that it is in."""
    dims = encoding.dims
    shape = Architecture(dims.model, dims.heads, dims.layers, dims.model, has_actions=True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return _are_read(encoding, Transformer(shape))


def read_by_backbone(cls: type[Backbone], shape: Architecture) -> bool:
    """Return whether a backbone reads hidden rows."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        backbone = cls(replace(shape, has_actions=True))
        shake(backbone)
        return _are_read(Encoding(sized_as(shape)).eval(), backbone.eval())


@torch.no_grad()
def _are_read(encoding: Encoding, backbone: Backbone) -> bool:
    try:
        return any(_differs_apart(encoding, backbone, *case) for case in _cases(encoding.dims))
    except Exception:  # as one may that takes a step's index for its position
        return True


def _cases(dims: Dims) -> Iterator[tuple[ToyBatch, Tensor, list[int]]]:
    """Yield windows, how many steps each step sees, and the steps that are to be tried."""
    visible = torch.tensor(_VISIBLE).clamp(max=dims.max_length - 1)
    sample = ToyBatch.random(dims, len(visible), rows=1)
    yield sample, visible, list(_TRIED)
    yield (
        replace(sample, times=sample.times[:, visible], fraction=0 * sample.fraction),
        visible,
        list(_TRIED),
    )
    # A page can make a window longer than `max_length`.
    length = dims.max_length + 2
    visible = torch.arange(length).clamp(max=dims.max_length - 1)
    yield ToyBatch.random(dims, length, rows=1), visible, [length - 1]


def _differs_apart(
    encoding: Encoding, backbone: Backbone, sample: ToyBatch, visible: Tensor, tried: list[int]
) -> bool:
    """Return whether a tried step's state changes once it directly follows those that it sees."""
    steps = torch.arange(len(visible))
    # Row 0 is the whole window. In each other row, copies of one tried step follow its history.
    rows = torch.stack([steps, *(torch.where(steps < visible[at], steps, at) for at in tried)])
    windows = sample.with_events(lambda name: getattr(sample, name)[0, rows])
    states = _states_by(
        encoding, backbone, replace(windows, times=sample.times[0, rows]), visible[rows]
    )
    found = states(0)
    if encoding.training and differ(found, states(1), 0):
        return False  # its random numbers differ from row to row, so nothing can be compared
    apart = found[1 + torch.arange(len(tried)), visible[tried]]
    return differ(found[0, tried], apart, _TOLERANCE)


def _states_by(
    encoding: Encoding, backbone: Backbone, sample: ToyBatch, visible: Tensor
) -> Callable[[int], Tensor]:
    """Return a function from a seed to the windows' states."""
    tokens = sample.tokens(sample.times, encoding.dims)
    tokens = replace(tokens, position=visible, fraction=sample.fraction)

    def states(seed: int) -> Tensor:
        torch.manual_seed(seed)
        attention = Attention(encoding, tokens, tokens, strict=True, visible=visible)
        x = encoding.embed(sample.x.clone(), tokens, tokens)
        out: Tensor = backbone(x, attention, sample.x.flip(-1))
        return out

    return states
