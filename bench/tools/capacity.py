"""Which shapes of time an encoding's attention score can take, with no recommender around it.

One query and one key have fixed content and varying times. The content, the projections and the
encoding are fitted so that the score follows a known shape, and are then tried on later queries.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from bench.clock import DAY, HOUR, MINUTE, WEEK
from bench.errors import NotApplicable, describe
from bench.nn.attention import Attention
from bench.nn.encoding import Encoding
from bench.nn.tokens import Dims, Tokens
from bench.nn.torch_state import torch_state
from bench.nn.training_events import TrainingEvents
from bench.plugins.deadline import SLOW, deadline
from bench.plugins.encodings import ENCODINGS
from bench.records.findings import Capacity
from bench.records.store import Store
from bench.storage import digest
from bench.sweep.request import Method
from bench.terminal import say

CAPACITY_VERSION = 1
ORIGIN = 2900 * WEEK
"""The Unix time at which the made-up training span starts."""
SPAN = 12 * WEEK
"""The length of the training span, in seconds."""
LONGEST_GAP = 4 * WEEK
DIMS = Dims(32, 2, time_origin=ORIGIN, time_span=SPAN)
THE_DATE = ORIGIN + 6 * WEEK
"""The start of the one day that the shape "single date" picks out."""
STEPS = 300
PAIRS = 256
"""The number of pairs of a query and a key in each training step."""
TEST_PAIRS = 4096
_LEARNING_RATE = 0.02
_FIRST_QUERY = 7 * WEEK
"""The time of the earliest query, in seconds after `ORIGIN`."""


def _uniform_gaps(rng: np.random.Generator, now: np.ndarray) -> np.ndarray:
    """Return a key time for each query time in `now`, at a uniformly random gap before it."""
    return np.asarray(now - rng.integers(LONGEST_GAP, size=now.shape))


def _log_uniform_gaps(rng: np.random.Generator, now: np.ndarray) -> np.ndarray:
    """Return a key time for each query time in `now`, at a log-uniform random gap before it."""
    gaps = np.exp(rng.uniform(0, math.log(LONGEST_GAP), now.shape))
    return np.asarray(now - gaps.astype(np.int64))


def _around_the_date(rng: np.random.Generator, now: np.ndarray) -> np.ndarray:
    """Return a random key time within two days of `THE_DATE` for each query time in `now`."""
    return THE_DATE + rng.integers(-2 * DAY, 3 * DAY, size=now.shape)


@dataclass(frozen=True)
class Shape:
    """A known function of time that an attention score is fitted to, such as a daily cycle."""

    value: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """The function that gives the target score from the query's time and the key's time."""
    key_times: Callable[[np.random.Generator, np.ndarray], np.ndarray]
    """The function that draws a random key time for each query time."""


def _cycle(period: int) -> Shape:
    return Shape(lambda now, then: np.cos(math.tau * (now - then) / period), _uniform_gaps)


SHAPES = {
    "daily cycle": _cycle(DAY),
    "17-hour cycle": _cycle(17 * HOUR),
    "power-law decay": Shape(
        lambda now, then: (1 + (now - then) / MINUTE) ** -0.25, _log_uniform_gaps
    ),
    "session's edge": Shape(
        lambda now, then: (now - then < HOUR / 2).astype(float), _log_uniform_gaps
    ),
    "single date": Shape(
        lambda _, then: (then // DAY == THE_DATE // DAY).astype(float), _around_the_date
    ),
}


class Score(nn.Module):
    """A model whose output is one query's attention logit for the key before it.

    The logit is the first layer's, summed over the heads. Only the two times vary between inputs.
    """

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self.encoding = encoding
        width = encoding.dims.model
        self.content = nn.Parameter(torch.randn(2, width))
        self.query_key = nn.Linear(width, 2 * width)

    def forward(self, now: np.ndarray, then: np.ndarray) -> Tensor:
        """Return the logit for each pair of a query time in `now` and a key time in `then`."""
        dims = self.encoding.dims
        tokens = Tokens.from_times(np.stack([then, now], axis=1), dims)
        x = self.encoding.embed(self.content.repeat(len(now), 1, 1), tokens, tokens)
        q, k = self.query_key(x).unflatten(-1, (2, dims.heads, dims.head)).unbind(2)
        attention = Attention(self.encoding, tokens, tokens, strict=False)
        return attention.logits(0, q, k, x=x)[:, :, 1, 0].sum(1)


@torch_state(threads=1)
def share_explained(make: Callable[[Dims], Encoding], shape: Shape) -> float:
    """Fit an encoding's attention score to a shape, and return the share of variance explained.

    The result is R² on queries from the two weeks after the training span, or 0 if R² is negative.
    """
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    score = Score(make(DIMS)).eval()
    score.encoding.fit(_events_that_follow(shape, rng))

    def pairs(count: int, earliest: int, latest: int) -> tuple[Tensor, Tensor]:
        """Draw pairs of a query and a key, and return their scores and their target values."""
        now = ORIGIN + rng.integers(earliest, latest, size=count)
        then = shape.key_times(rng, now)
        return score(now, then), torch.tensor(shape.value(now, then), dtype=torch.float32)

    optimiser = torch.optim.Adam([p for p in score.parameters() if p.requires_grad], _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        found, wanted = pairs(PAIRS, _FIRST_QUERY, SPAN)
        # A score that is flat in time, and that no step would change, needs no more steps.
        if found.std() < 1e-5 and not _has_gradient(found, wanted, score):
            return 0.0
        optimiser.zero_grad()
        torch.autograd.backward((found / 4 - wanted).var())
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        slope, offset = _line_through(*pairs(TEST_PAIRS, _FIRST_QUERY, SPAN))
        found, wanted = pairs(TEST_PAIRS, SPAN, SPAN + 2 * WEEK)
        unexplained = (slope * found + offset - wanted).square().mean() / wanted.var()
    return max(0.0, 1 - unexplained.nan_to_num(1.0).item())


def _has_gradient(found: Tensor, wanted: Tensor, score: Score) -> bool:
    """Return whether the error of `found` from `wanted` has a gradient for any of the weights."""
    leaves = [weight for weight in score.parameters() if weight.requires_grad]
    loss = (found - wanted).var()
    grads = torch.autograd.grad(loss, leaves, retain_graph=True, materialize_grads=True)
    return any(grad.abs().max() > 1e-5 for grad in grads)


def _line_through(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the slope and the offset of the least-squares line that predicts `y` from `x`.

    This line is applied to a score, whose own scale and offset say nothing about its shape.
    """
    slope = ((x - x.mean()) * y).mean() / x.var(correction=0).clamp(min=1e-12)
    return slope, y.mean() - slope * x.mean()


def _events_that_follow(shape: Shape, rng: np.random.Generator) -> TrainingEvents:
    """Return made-up events for `Encoding.fit`, with labels that follow the shape.

    Each user has a random query time, and a label is 1 where the shape is above its mean.
    """
    users = 200
    length = 60
    now = ORIGIN + rng.integers(_FIRST_QUERY, SPAN, size=(users, 1)).repeat(length, axis=1)
    time = np.sort(shape.key_times(rng, now), axis=1)
    values = shape.value(now, time)
    return TrainingEvents(
        user=np.arange(users).repeat(length),
        item=np.ones(users * length, np.int64),
        time=time.ravel(),
        labels=(values > values.mean()).reshape(-1, 1).astype(np.uint8),
    )


def measure_capacity(encodings: Sequence[Method], store: Store) -> tuple[list[Capacity], list[str]]:
    """Return each encoding's fit to every shape, and a message for each encoding that failed.

    A stored finding is reused, and a new one is stored.
    """
    findings = []
    failed = []
    for method in encodings:
        key = "capacity-" + digest(CAPACITY_VERSION, method.code.identity, dict(method.options))
        try:
            finding = store.finding(Capacity, key) or _fit_all_shapes(key, method)
        except NotApplicable as reason:
            say(f"{method.name} is left out: {reason}.")
        except Exception as error:  # a plug-in's fault should not cost the other rows
            failed.append(f"{method.name}: {describe(error)}. `check {method.name}` may say why.")
        else:
            store.add(finding)
            findings.append(finding)
    return findings, failed


def _fit_all_shapes(key: str, method: Method) -> Capacity:
    """Fit an encoding to every shape, and return the finding with the id `key`."""
    make = partial(ENCODINGS.get(method.name), **method.options)
    with deadline(SLOW, method.code.files):
        shares = {name: share_explained(make, shape) for name, shape in SHAPES.items()}
    say(f"Fitted {method.name}.")
    options = (f"{name}={value}" for name, value in sorted(method.options.items()))
    title = " ".join([method.name, *options])
    return Capacity(id=key, encoding=title, shares=shares)
