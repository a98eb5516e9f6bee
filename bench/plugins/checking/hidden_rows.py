"""A check of whether a model reads hidden rows: events in a window that a target may not know.

At engagement, the targets of one page (one request) share a window. Attention hides them from each
other, but a model can still count or sum along the window. Such a model is safe only if each target
gets its own window.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from bench.nn.attention import Attention
from bench.nn.backbone import Architecture, Backbone, Transformer
from bench.nn.encoding import Encoding
from bench.nn.tokens import Dims
from bench.nn.torch_state import seed_cpu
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
"""The number of steps that each step sees: pages, and two steps that wait for earlier labels."""
_TRIED = (2, 6, 7, 8, 11)
"""The steps whose states are compared with the states that they get in their own windows."""
_TOLERANCE = 5e-5


def read_by_encoding(make: MakeEncoding, dims: Dims) -> bool:
    """Return whether a new encoding reads events that attention hides, in training or in eval.

    Noise is first added to its parameters, so that no initial zero hides such a read.
    """
    with torch.random.fork_rng(devices=[]):
        encoding = ToyModel(make, dims).encoding
    return read_by_module(encoding.eval()) or read_by_module(encoding.train())


def read_by_module(encoding: Encoding) -> bool:
    """Return whether this encoding, in its present mode, reads events that attention hides."""
    dims = encoding.dims
    shape = Architecture(dims.model, dims.heads, dims.layers, dims.model, has_actions=True)
    with torch.random.fork_rng(devices=[]):
        seed_cpu(0)
        return _reads_hidden_rows(encoding, Transformer(shape))


def read_by_backbone(cls: type[Backbone], shape: Architecture) -> bool:
    """Return whether a backbone of this class reads events that attention hides."""
    with torch.random.fork_rng(devices=[]):
        seed_cpu(0)
        backbone = cls(replace(shape, has_actions=True))
        shake(backbone)
        return _reads_hidden_rows(Encoding(sized_as(shape)).eval(), backbone.eval())


@torch.no_grad()
def _reads_hidden_rows(encoding: Encoding, backbone: Backbone) -> bool:
    """Return whether removing the events that a step may not see changes that step's state.

    A model that raises an exception also counts as reading them.
    """
    try:
        return any(
            _differs_in_own_window(encoding, backbone, sample, visible, tried)
            for sample, visible, tried in _cases(encoding.dims)
        )
    except Exception:  # a model that takes a step's index for its position may raise one
        return True


def _cases(dims: Dims) -> Iterator[tuple[ToyBatch, Tensor, list[int]]]:
    """Yield test cases: a window, the number of steps that each step sees, and the steps to try."""
    visible = torch.tensor(_VISIBLE).clamp(max=dims.max_length - 1)
    sample = ToyBatch.random(dims, len(visible), rows=1)
    yield sample, visible, list(_TRIED)
    tied = replace(sample, times=sample.times[:, visible], fraction=0 * sample.fraction)
    yield tied, visible, list(_TRIED)
    # A page can make a window longer than `max_length`.
    length = dims.max_length + 2
    visible = torch.arange(length).clamp(max=dims.max_length - 1)
    yield ToyBatch.random(dims, length, rows=1), visible, [length - 1]


def _differs_in_own_window(
    encoding: Encoding, backbone: Backbone, sample: ToyBatch, visible: Tensor, tried: list[int]
) -> bool:
    """Return whether a tried step's state changes when it directly follows the steps it sees."""
    steps = torch.arange(len(visible))
    # Row 0 is the whole window. In each other row, copies of one tried step follow its history.
    own_windows = [torch.where(steps < visible[at], steps, at) for at in tried]
    rows = torch.stack([steps, *own_windows])
    windows = sample.with_events(lambda name: getattr(sample, name)[0, rows])
    windows = replace(windows, times=sample.times[0, rows])
    states = _states_by_seed(encoding, backbone, windows, visible[rows])
    found = states(0)
    if encoding.training and differ(found, states(1), 0):
        return False  # its random numbers differ from row to row, so nothing can be compared
    in_own_window = found[1 + torch.arange(len(tried)), visible[tried]]
    return differ(found[0, tried], in_own_window, _TOLERANCE)


def _states_by_seed(
    encoding: Encoding, backbone: Backbone, sample: ToyBatch, visible: Tensor
) -> Callable[[int], Tensor]:
    """Return a function that computes the windows' `[B, S, width]` states under a given seed."""
    tokens = sample.tokens(sample.times, encoding.dims)
    tokens = replace(tokens, position=visible, fraction=sample.fraction)

    def states(seed: int) -> Tensor:
        seed_cpu(seed)
        attention = Attention(encoding, tokens, tokens, strict=True, visible=visible)
        x = encoding.embed(sample.x.clone(), tokens, tokens)
        out: Tensor = backbone(x, attention, sample.x.flip(-1))
        return out

    return states
