"""Every encoding against its formula, written out with loops in float64."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from bench import DAY, Dims, Tokens, create_encoding
from bench.nn.attention import Attention
from bench.plugins.encodings import ENCODINGS
from tests.nn.formulas import DIMS, LAYER, ORIGIN, TIMES, D, H, S, layer, turned
from tests.nn.test_layer_formulas import CASES

RNG = np.random.default_rng(2)
FEATURES = RNG.normal(size=(S, 3))
CATEGORY = RNG.integers(4, size=S).tolist()
THETA = np.array([10000 ** (-2 * k / D) for k in range(D // 2)])


def clock(t):
    day, week = math.tau * (t % DAY) / DAY, math.tau * ((t - 4 * DAY) % (7 * DAY)) / (7 * DAY)
    trend = (t - ORIGIN) / DIMS.time_span
    return np.array([math.cos(day), math.sin(day), math.cos(week), math.sin(week), trend])


def days(t):
    return (t - ORIGIN) / DAY


def by_periods(t, count):
    periods = np.round(np.geomspace(600, 1461 * DAY, count))
    return math.tau * t / periods


def sine(w, name, x):
    for hidden in ("hidden.0", "hidden.1"):
        x = np.sin(10 * layer(w, f"{name}.{hidden}", x))
    return layer(w, f"{name}.output", x)


def relu(w, name, x):
    for hidden in (0, 2):
        x = np.maximum(0, layer(w, f"{name}.{hidden}", x))
    return layer(w, f"{name}.4", x)


def siren(features=clock, branches=(sine, relu), order=True, prefix=""):
    def angles(w, h, p, t):
        of_event = {"category": np.eye(4)[CATEGORY[p]], "features": FEATURES[p]}
        x = of_event[features] if features in of_event else np.atleast_1d(features(t))
        f = sum(branch(w, f"{prefix}branches.{n}", x) for n, branch in enumerate(branches))
        term = f.reshape(-1, D // 2) * w[f"{prefix}omega"]
        return term[h % len(term)] + order * w["gate"] * p * THETA

    return angles


def rope(w, h, p, t):
    return p * THETA


def trend(t):
    return clock(t)[4]


ANGLES = {
    "rope": rope,
    "noise-rope": rope,
    "time-features": rope,
    "gap-embedding": rope,
    "time-rope": lambda w, h, p, t: by_periods(t, 8),
    "to-rope": lambda w, h, p, t: (p + 0.01 * days(t)) * THETA,
    "to-rope-dims": lambda w, h, p, t: [*(p * THETA[:5]), *by_periods(t, 3)],
    "to-rope-heads": lambda w, h, p, t: by_periods(t, 8) if h else p * THETA,
    "clock-rope": lambda w, h, p, t: [
        *(p * THETA[:4]),
        *(math.tau * t / DAY / np.array([1, 1, 7, 7])),
    ],
    "spectral-rope": lambda w, h, p, t: [*(p * THETA[:6]), *[math.tau * t / 61200] * 2],
    "siren-rope": siren(),
    "siren-rope-sine": siren(branches=[sine]),
    "siren-rope-mlp": siren(branches=[relu]),
    "siren-rope-trend": siren(trend),
    "siren-rope-mlp-trend": siren(trend, [relu]),
    "siren-rope-raw": siren(days),
    "siren-rope-no-order": siren(order=False),
    "siren-rope-category": siren("category"),
    "siren-rope-features": siren("features"),
    "p-rope": lambda w, h, p, t: p * THETA * (np.arange(8) < 2),
    "fade-rope": lambda w, h, p, t: [
        *(p * THETA[:4]),
        *(math.tau * t / DAY / np.array([1, 7, 1, 7])),
    ],
    "siren-rope-heads": siren(),
    "siren-rope-asymmetric": siren(),
}
ANGLES["fade-rope-gap"] = ANGLES["fade-rope"]
QUERY_ANGLES = ANGLES | {"siren-rope-asymmetric": siren(prefix="for_queries.")}


def time2vec(w, t):
    z = (w["initial_frequency"] + w["frequency_per_span"] / 90) * days(t) + w["phase"]
    return [z[0], *np.sin(z[1:])]


def gap_term(w, p, asked, t):
    gap, knots = asked - t or t - TIMES[max(0, p - 1)], np.linspace(0, math.log1p(365 * DAY), 12)
    return [np.interp(math.log1p(gap), knots, column) for column in w["gap.weight"].T]


ADDED = {
    "gap-embedding": gap_term,
    "fade-rope-gap": gap_term,
    "none": lambda w, p, asked, t: 0,
    "sinusoidal": lambda w, p, asked, t: [
        0.1 * (math.cos if i % 2 else math.sin)(p / 10000 ** (i // 2 * 2 / 32)) for i in range(32)
    ],
    "learned": lambda w, p, asked, t: w["table"][p],
    "time-features": lambda w, p, asked, t: 0.3 * w["project.weight"] @ [*clock(asked), *clock(t)],
    "time2vec": lambda w, p, asked, t: (
        0.3 * w["project.weight"] @ [*time2vec(w, asked), *time2vec(w, t)]
    ),
}


def t5_bucket(n):
    return n if n < 16 else min(31, 16 + math.floor(16 * math.log(n / 16) / math.log(8)))


def fire(w, h, i, j, asked, q, plain):
    def psi(x):
        return math.log(1 + abs(w["c"] * x))

    ratio = psi(i - j) / psi(max(i, abs(w["threshold_share"]) * 40))
    return layer(w, "network.2", np.maximum(0, layer(w, "network.0", np.array([ratio]))))[h]


def cope(w, h, i, j, asked, q, plain):
    position = min(16, sum(1 / (1 + math.exp(-logit)) for logit in plain[j:]))
    low, high, table = math.floor(position), math.ceil(position), w["table"][LAYER].T
    return q @ (table[low] + (position - low) * (table[high] - table[low]))


def interval(i, j, asked):
    unit = min((gap for gap in np.diff(TIMES[: i + 1]) if gap), default=1)
    return min(256, (asked - TIMES[j]) // unit)


def hstu(w, h, i, j, asked, q, plain):
    bucket = min(128, math.floor(math.log(max(1, asked - TIMES[j])) / 0.301))
    return w["by_distance"][LAYER, i - j] + w["by_time"][LAYER, bucket]


def fading(w, h, i, j, asked, q, plain):
    gamma, tau = w["gamma"][LAYER, h], math.exp(w["log_tau"][LAYER, h])
    return -gamma * math.log(1 + (asked - TIMES[j]) / tau)


LOGIT_TERMS = {
    "fade-rope": fading,
    "fade-rope-gap": fading,
    "t5-bias": lambda w, h, i, j, *_: w["table"][t5_bucket(i - j), h],
    "alibi": lambda w, h, i, j, *_: -(2.0 ** -(4, 8)[h]) * (i - j),
    "fire": fire,
    "cope": cope,
    "hstu-bias": hstu,
    "shaw": lambda w, h, i, j, asked, q, _: q @ w["key_table"][LAYER, min(i - j, 16)] / D**0.5,
    "tisasrec": lambda w, h, i, j, asked, q, _: (
        q @ (w["key_table"][LAYER, interval(i, j, asked)] + w["key_position"][LAYER, j]) / D**0.5
    ),
}
VALUE_TERMS = {
    "shaw": lambda w, i, j, asked: w["value_table"][LAYER, min(i - j, 16)],
    "tisasrec": lambda w, i, j, asked: (
        w["value_table"][LAYER, interval(i, j, asked)] + w["value_position"][LAYER, j]
    ),
}


def naive_attention(name, w, q, k, v, ahead):
    """With `ahead`, as in next-item; without, as in engagement, which sees earlier events only."""
    out = np.zeros((S, H, D))
    for h in range(H):
        keys = [
            turned(k[j, h], ANGLES[name](w, h, j, TIMES[j])) if name in ANGLES else k[j, h]
            for j in range(S)
        ]
        for i in range(1 - ahead, S):
            asked, query, seen = TIMES[i + ahead], q[i, h], range(i + ahead)
            if name in ANGLES:
                query = turned(query, QUERY_ANGLES[name](w, h, i, asked))
            plain = [query @ keys[j] / D**0.5 for j in seen]
            term = LOGIT_TERMS.get(name, lambda *_: 0)
            weights = np.exp([plain[j] + term(w, h, i, j, asked, query, plain) for j in seen])
            for j in seen:
                value = v[j, h] + VALUE_TERMS.get(name, lambda *_: 0)(w, i, j, asked)
                out[i, h] += weights[j] / weights.sum() * value
    return out


def test_every_encoding_has_a_formula_and_a_source():
    assert {*ANGLES, *ADDED, *LOGIT_TERMS, *(name for name, _, _ in CASES)} == set(
        ENCODINGS.names()
    )
    assert len(ENCODINGS.names()) == 46
    for name in ENCODINGS.names():
        cls = ENCODINGS.get(name)
        assert cls.paper and cls.formula and (cls.search_space or name == "none")


@pytest.mark.parametrize("ahead", [0, 1])
@pytest.mark.parametrize("name", sorted({*ANGLES, *ADDED, *LOGIT_TERMS}))
def test_encoding_matches_its_formula(name, ahead):
    torch.manual_seed(0)
    encoding = create_encoding(name, DIMS).eval()
    with torch.no_grad():
        for parameter in (each for each in encoding.parameters() if each.requires_grad):
            parameter += (0.02 if "siren" in name else 0.3) * torch.randn_like(parameter)
        if name == "spectral-rope":
            encoding.periods[-2:] = 61200
    w = {key: value.double().numpy() for key, value in encoding.state_dict().items()}
    key = query = Tokens.from_times(TIMES[:-1], DIMS, category=CATEGORY, features=FEATURES)
    if ahead:
        query = replace(
            Tokens.from_times(TIMES[1:], DIMS, category=CATEGORY, features=FEATURES), one_ahead=True
        )
    q, k, v = torch.randn(3, 1, S, H, D)

    with torch.no_grad():
        mixed = Attention(encoding, query, key, strict=not ahead)(LAYER, q, k, v)
        added = encoding.embed(q.flatten(2), query, key) - q.flatten(2)
    expected = naive_attention(name, w, *(each[0].double().numpy() for each in (q, k, v)), ahead)
    np.testing.assert_allclose(mixed[0], expected, atol=1e-3 if "raw" in name else 5e-5)
    for p in range(S):
        term = ADDED.get(name, ADDED["none"])(w, p, TIMES[p + ahead], TIMES[p])
        np.testing.assert_allclose(added[0, p], term, atol=1e-5)


def test_noise_rope_disturbs_ropes_angles_by_its_scale_in_training():
    dims = Dims(32, 2)
    tokens = Tokens.from_times(torch.zeros(40, 50, dtype=torch.int64), dims)
    torch.manual_seed(0)
    noisy, plain = create_encoding("noise-rope", dims, scale=0.3), create_encoding("rope", dims)
    noise = noisy.train().angles(tokens) - plain.angles(tokens)
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 0.3), abs=0.01)


@pytest.mark.parametrize("name", ["shaw", "tisasrec", "bochner", "meantime"])
def test_a_term_that_is_a_product_with_the_query_has_the_backbones_scale(name):
    torch.manual_seed(0)
    encoding = create_encoding(name, DIMS).eval()
    tokens = Tokens.from_times(TIMES[:-1], DIMS)
    q, k, v = torch.randn(3, 1, S, H, D)
    # With a scale near 0, every logit vanishes, and so the queries cannot matter.
    attention = Attention(encoding, tokens, tokens, scale=1e-9)
    torch.testing.assert_close(attention(LAYER, q, k, v), attention(LAYER, -9 * q, k, v))
