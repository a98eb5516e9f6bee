import random
from functools import cache
from typing import ClassVar

import pytest
import torch
from torch import nn

from bench import Encoding, Range, check_encoding, rope_frequencies
from bench.nn.torch_state import torch_state
from bench.plugins.encodings import ENCODINGS
from bench.tools.listing import encodings_table
from bench.views.table import escape_markdown
from tests.logs import ROOT

checked = cache(check_encoding)


@pytest.mark.parametrize("name", ENCODINGS.names())
def test_every_registered_encoding_is_sound_and_documented_as_measured(name):
    report = checked(name)
    assert report, report
    row = encodings_table([report]).grid(escape_markdown).splitlines()[-1]
    page = (ROOT / "docs/encodings.md").read_text(encoding="utf-8")
    assert "".join(row.split()) in "".join(page.split()), "run `check --all --markdown`"


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        (
            "none",
            {"invariant to shifting order", "invariant to shifting time", "keeps fused attention"},
        ),
        ("learned", {"uses order", "invariant to shifting time", "keeps fused attention"}),
        (
            "hstu-bias",
            {
                "uses order",
                "uses time",
                "invariant to shifting order",
                "invariant to shifting time",
                "keeps fused attention",
            },
        ),
        (
            "siren-rope-no-order",
            {"uses time", "invariant to shifting order", "keeps fused attention"},
        ),
    ],
)
def test_facts_are_what_the_formulas_imply(name, holds):
    facts = checked(name).facts
    assert {fact for fact, value in facts.items() if value is True} == holds | {
        "compiles without a graph break"
    }


def test_a_check_leaves_every_random_generator_as_it_was(monkeypatch):
    gpu_seeds, before = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", gpu_seeds.append)
    assert check_encoding("noise-rope", quick=True)
    assert not gpu_seeds and torch.equal(torch.get_rng_state(), before)


def rotating_by(value):
    class Rotating(Encoding):
        def __init__(self, dims):
            super().__init__(dims)
            self.weight = nn.Parameter(torch.zeros(()))
            self.loose = torch.rand(())
            self.unseeded = random.random()
            self.theta = nn.Buffer(rope_frequencies(dims))

        def angles(self, tokens):
            days = (tokens.time - self.dims.time_origin) / 86400
            return value(self, tokens, days)[..., None, None] * self.theta + self.weight

    return Rotating


class WrongShape(Encoding):
    def bias(self, query, key):
        return query.distance(key).float()


class LosesTheInput(Encoding):
    def embed(self, x, query, key):
        return torch.ones_like(x)


class WrongType(Encoding):
    def bias(self, query, key):
        return query.distance(key)[:, None]


class Raises(Encoding):
    def embed(self, x, query, key):
        return x + x[:, 1, None]


class SeesTheLastTimestamp(Encoding):
    def embed(self, x, query, key):
        return x + (key.time[:, -1:] - key.time).abs().float().log1p()[..., None] * x.flip(-1)


class PeeksAtTheNextItem(Encoding):
    def embed(self, x, query, key):
        return x + 0.01 * x.roll(-1, 1)


class UnusedParameter(Encoding):
    def __init__(self, dims):
        super().__init__(dims)
        self.unused = nn.Parameter(torch.ones(1))


class Remembers(Encoding):
    def __init__(self, dims):
        super().__init__(dims)
        self.by_shape = {}

    def angles(self, tokens):
        fresh = tokens.clock[..., None, :1].expand(-1, -1, 1, self.dims.planes)
        return self.by_shape.setdefault(tokens.time.shape, fresh)


class MultipliesMatrices(Encoding):
    def angles(self, tokens):
        return (tokens.position[..., None].float() @ rope_frequencies(self.dims)[None] * 3)[
            :, :, None
        ]


class SearchesNothing(Encoding):
    search_space: ClassVar = {"absent": Range(0, 1)}


class ReadsLaterQueries(Encoding):
    def logits(self, layer, logits, q, relations):
        return logits + q.roll(-1, 2) @ q.transpose(2, 3)


class ReadsItsOwnValue(Encoding):
    def layer_qk(self, layer):
        return layer.q + layer.v, layer.k


class IgnoresWhatIsVisible(Encoding):
    def layer_values(self, layer, weights):
        return layer.v.cumsum(1)


class ReadsLaterInputs(Encoding):
    def layer_logits(self, layer, logits):
        return logits + layer.x.flip(1)[:, None, None, :, 0]


class ForgetsTheKeys(Encoding):
    def layer_qk(self, layer):
        return layer.q


class ReturnsNoLogits(Encoding):
    def layer_logits(self, layer, logits):
        logits += 1


class LeaksWhenPooling(Encoding):
    def layer_values(self, layer, weights):
        return layer.v if self.dims.pooling and layer.index == self.dims.layers - 1 else None


class CachesInALayer(Encoding):
    def __init__(self, dims):
        super().__init__(dims)
        self.slope = nn.Parameter(torch.zeros(()))

    def relations(self, query, key):
        return {}

    def layer_logits(self, layer, logits):
        if not layer.relations:
            layer.relations["bias"] = self.slope.exp() * layer.query.distance(layer.key)[:, None]
        return logits - 0.1 * layer.relations["bias"]


class ReadsTheFirstQuery(Encoding):
    def layer_qk(self, layer):
        return layer.q + layer.q[:, :1], layer.k


BROKEN = [
    ("checkpointing", CachesInALayer),
    ("grouped heads", ReadsTheFirstQuery),
    ("padding on either side", rotating_by(lambda e, t, days: t.position / t.position.shape[1])),
    ("tied labels", LeaksWhenPooling),
    ("causality", rotating_by(lambda e, t, days: t.fraction.roll(-1, 1))),
    ("tied labels", ReadsItsOwnValue),
    ("tied labels", IgnoresWhatIsVisible),
    ("causality", ReadsLaterInputs),
    ("causality", rotating_by(lambda e, t, days: t.item.roll(-1, 1))),
    ("causality", rotating_by(lambda e, t, days: t.features[..., 0].roll(-1, 1))),
    ("shapes", ForgetsTheKeys),
    ("shapes", ReturnsNoLogits),
    ("tied labels", ReadsLaterQueries),
    ("shapes", WrongShape),
    ("shapes", LosesTheInput),
    ("shapes", Raises),
    ("dtypes", WrongType),
    ("finite values", rotating_by(lambda e, t, days: (days - days[:, :1]).log())),
    ("causality", rotating_by(lambda e, t, days: days / days.mean(1, keepdim=True))),
    ("causality", rotating_by(lambda e, t, days: days / days.amax(1, keepdim=True))),
    ("causality", SeesTheLastTimestamp),
    ("causality", PeeksAtTheNextItem),
    ("batch independence", rotating_by(lambda e, t, days: t.position * days[:, 0].mean())),
    ("padding independence", rotating_by(lambda e, t, days: t.position / t.position.shape[1])),
    ("gradients", UnusedParameter),
    ("gradients", rotating_by(lambda e, t, days: t.position * e.weight.abs().sqrt())),
    ("determinism", rotating_by(lambda e, t, days: t.position * e.unseeded)),
    ("determinism", Remembers),
    ("saved state", rotating_by(lambda e, t, days: t.position * e.loose)),
    ("time resolution", rotating_by(lambda e, t, days: (t.time.float() - e.dims.time_origin) / 60)),
    ("bfloat16", MultipliesMatrices),
    ("search space", SearchesNothing),
]


@pytest.mark.parametrize(("fault", "encoding"), BROKEN)
def test_each_broken_property_is_named(fault, encoding):
    report = check_encoding(encoding)
    assert not report
    assert fault in report.broken, report


def test_the_scaffold_of_the_broken_encodings_is_itself_sound():
    report = check_encoding(rotating_by(lambda e, t, days: days + int(t.position[0, 0])))
    assert report, report
    assert report.facts["parameters"] == 1
    assert set(report.passed) == {fault for fault, _ in BROKEN} | {"hook forms", "hidden rows"}


def test_a_class_that_overrides_no_hook_gets_a_warning():
    class Misspelt(Encoding):
        def angle(self, tokens):
            return None

    report = check_encoding(Misspelt, quick=True)
    assert report and "Is `angle` meant to be `angles`?" in str(report)
    assert not check_encoding("fox", quick=True).warnings


def test_a_graph_break_is_a_fact_and_no_fault():
    report = check_encoding(
        rotating_by(lambda e, t, days: days if days.isfinite().all() else -days)
    )
    assert report
    assert report.facts["compiles without a graph break"] is False


def test_a_graph_break_in_a_later_layer_is_found():
    class Late(Encoding):
        def layer_qk(self, layer):
            if layer.index and not layer.q.isfinite().all():
                return layer.k, layer.q
            return layer.q, layer.k

    assert check_encoding(Late).facts["compiles without a graph break"] is False


def test_the_checker_uses_one_thread_and_gives_the_callers_back():
    seen = set()

    class Counting(Encoding):
        def embed(self, x, query, key):
            seen.add(torch.get_num_threads())
            return x

    with torch_state(threads=2):
        assert check_encoding(Counting, quick=True)
        assert torch.get_num_threads() == 2
    assert seen == {1}


def test_a_hook_whose_long_form_hides_its_short_form_is_named():
    class Short(Encoding):
        def logits(self, layer, logits, q, relations):
            return logits + 1

    class Hides(Short):
        def layer_logits(self, layer, logits):
            return logits

    class PassesOn(Short):
        def layer_logits(self, layer, logits):
            return super().layer_logits(layer, logits)

    assert "super().layer_logits" in check_encoding(Hides, quick=True).broken["hook forms"]
    assert check_encoding(PassesOn, quick=True)
