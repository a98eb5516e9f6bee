"""The encodings that use the per-layer hooks, against their formulas in float64 loops."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from bench import DAY, NotApplicable, Tokens, create_encoding
from bench.nn.attention import Attention
from tests.logs import ROOT
from tests.nn.formulas import DIMS, LAYER, ORIGIN, TIMES, D, H, S, layer, turned

X = np.random.default_rng(1).normal(size=(S, 32))
PLANE = np.arange(D // 2)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def fox(w, h, i, j, asked, q, k):
    gates = sigmoid(X[j + 1 : i + 1] @ w["w"][LAYER, :, h] + w["b"][LAYER, h])
    return q @ k / D**0.5 + np.log(gates).sum()


def selective_angles(w, h, i, extras):
    def get(name):
        return w[f"steps.{LAYER}.{name}"]

    total = np.zeros(D // 2)
    unit = X.reshape(S, H, D) / np.linalg.norm(X.reshape(S, H, D), axis=2, keepdims=True)
    projected = unit.reshape(S, -1) @ get("down.weight").T @ get("up.weight").T
    for step in range(i + 1):
        taps = range(min(4, step + 1))
        phi = sum(get("convolution.weight")[:, 0, 3 - n] * projected[step - n] for n in taps)
        phi = phi.reshape(H, -1)[h]
        if extras:
            gate = sigmoid(layer(w, f"steps.{LAYER}.gate", unit[step].ravel()))[h]
            phi = (phi + np.exp(get("log_bias")[h])) * gate
        total += phi
    return total * 500000 ** (-2 * PLANE / D)


def selective(extras):
    def logit(w, h, i, j, asked, q, k):
        a, b = (selective_angles(w, h, step, extras) for step in (i, j))
        return turned(q, a) @ turned(k, b) / D**0.5

    return logit


def rote(w, h, i, j, asked, q, k):
    def mixed(x, t):
        days = t / DAY
        levels = ((1.5, days / 365.25, 1e6), (1, days / 30.4375, 1e4), (0.5, days, 100))
        return sum(c * turned(x, u * base ** (-2 * PLANE / D)) for c, u, base in levels)

    return mixed(q, TIMES[i]) @ mixed(k, TIMES[j]) / D**0.5


def t_rope(w, h, i, j, asked, q, k):
    beta, end = w["beta"], ORIGIN + DIMS.time_span
    np.testing.assert_allclose(beta, np.geomspace(1e2, 1e8, D // 2), rtol=1e-6)
    a, b = 1 + w["a_offset"][LAYER] * beta / end, -1 + w["b_offset"][LAYER] * beta / end
    return turned(q, a * asked / beta) @ turned(k, -b * TIMES[j] / beta) / D**0.5


def phi(w, gap):
    return np.cos(w["omega"] * gap + w["phase"])


def bochner(w, h, i, j, asked, q, k):
    q = q + w["query"][LAYER, h] @ phi(w, 0)
    return q @ (k + w["key"][LAYER, h] @ phi(w, asked - TIMES[j])) / D**0.5


def meantime(*kinds):
    def logit(w, h, i, j, asked, q, k):
        own = {name.split(".")[2]: value for name, value in w.items() if f"heads.{h}." in name}
        if "table" in own:
            days = (asked - ORIGIN) // DAY, (TIMES[j] - ORIGIN) // DAY
            e_i, e_j = own["table"][[*{"position": (i, j), "day": days}.get(kinds[h], (0, 0))]]
            return (q + e_i @ own["a"][LAYER]) @ (k + e_j @ own["b"][LAYER]) / D**0.5
        z = (asked - TIMES[j]) * 10000 ** (-np.arange(32) / 32)
        sines = [(math.cos if m % 2 else math.sin)(z[m // 2 * 2]) for m in range(32)]
        r = {"sine": sines, "exp": np.exp(-z), "log": np.log1p(z)}[kinds[h]]
        return (q @ k + (q + own["u"][LAYER]) @ own["c"][LAYER] @ r) / D**0.5

    return logit


def authors(network):
    def angles(w, p, t):
        back = DIMS.max_length - 1 - p
        day, week = math.tau * t / DAY, math.tau * t / (7 * DAY)
        waves = ramps = np.array(
            [
                back / 40,
                (t - ORIGIN) / 31_536_000,
                *(f(x) for x in (day, week) for f in (np.sin, np.cos)),
            ]
        )
        for n in range(3):
            waves = np.sin(10 * layer(w, f"networks.{network}.sine.{n}", waves))
            ramps = np.maximum(0, layer(w, f"networks.{network}.relu.{n}", ramps))
        f = layer(w, f"networks.{network}.sine.3", waves) + layer(
            w, f"networks.{network}.relu.3", ramps
        )
        return f * w["omega"] + w["gate"] * back * 100000 ** (-2 * PLANE / D)

    def logit(w, h, i, j, asked, q, k):
        return turned(q, angles(w, i, asked)) @ turned(k, angles(w, j, TIMES[j])) / D**0.5

    return logit


def plain(w, h, i, j, asked, q, k):
    return q @ k / D**0.5


def time_channel(w, h, gap, weight, v):
    return w["by_time"][LAYER, min(128, math.floor(math.log(max(1, gap)) / 0.301))] * v


def fuxi_beta(w, h, i, j, asked, q, k):
    return q @ k / D**0.5 + w["a"][LAYER] * (1 + asked - TIMES[j]) ** -w["b"][LAYER]


def damped_wave(w, h, gap, weight, v):
    angle = math.tau * gap / 2 ** (10 + 3 * h)
    waves = w["alpha"][LAYER, :, h].ravel() * [math.cos(angle), math.sin(angle)]
    return sigmoid(w["gamma_logit"][LAYER, h].item()) ** angle * waves.repeat(D // 2) * v


def pope(w, h, i, j, asked, q, k):
    phase = (j - i) * 10000 ** (-np.arange(D) / D) + w["delta"][LAYER, h].clip(-math.tau, 0)
    return (np.logaddexp(0, q) * np.logaddexp(0, k) * np.cos(phase)).sum() / D**0.5


VALUE_TERMS = {
    "fuxi-linear": damped_wave,
    "bochner": lambda w, h, gap, weight, v: weight * w["value"][LAYER, h] @ phi(w, gap),
    "fuxi-alpha": time_channel,
}
CASES = [
    ("fox", {}, fox),
    ("selective-rope", {}, selective(False)),
    ("selective-rope", {"phase_bias": True, "phase_gate": True}, selective(True)),
    ("rote", {}, rote),
    ("t-rope", {}, t_rope),
    ("bochner", {}, bochner),
    ("meantime", {}, meantime("position", "log")),
    ("meantime", {"kinds": "day-sine"}, meantime("day", "sine")),
    ("meantime", {"kinds": "exp-constant"}, meantime("exp", "constant")),
    ("fuxi-alpha", {}, plain),
    ("fuxi-beta", {}, fuxi_beta),
    ("fuxi-linear", {}, plain),
    ("pope", {}, pope),
    ("siren-rope-authors", {}, authors(0)),
    ("siren-rope-authors", {"pooling": True}, authors(1)),
]


@pytest.mark.parametrize("ahead", [0, 1])
@pytest.mark.parametrize(("name", "options", "logit"), CASES)
def test_encoding_matches_its_formula(name, options, logit, ahead):
    torch.manual_seed(0)
    options = dict(options)
    encoding = create_encoding(
        name, replace(DIMS, pooling=options.pop("pooling", False)), **options
    )
    for parameter in encoding.parameters():
        parameter.data += (0.02 if "siren" in name else 0.1) * torch.randn_like(parameter)
    w = {key: value.double().numpy() for key, value in encoding.state_dict().items()}
    key = Tokens.from_times(TIMES[:-1], DIMS)
    query = Tokens.from_times(TIMES[1:], DIMS) if ahead else key
    q, k, v = torch.randn(3, 1, S, H, D)
    with torch.no_grad():
        x = torch.tensor(X, dtype=torch.float32)[None]
        mixed = Attention(encoding, query, key, strict=not ahead)(LAYER, q, k, v, x)

    q, k, v = (each[0].double().numpy() for each in (q, k, v))
    expected = np.zeros((S, H, D))
    for h, i in np.ndindex(H, S):
        asked, seen = TIMES[i + ahead], range(i + ahead)
        weights = np.exp([logit(w, h, i, j, asked, q[i, h], k[j, h]) for j in seen])
        for j, weight in enumerate(weights / weights.sum()):
            term = VALUE_TERMS.get(name, lambda *_: 0)(w, h, asked - TIMES[j], weight, v[j, h])
            expected[i, h] += weight * v[j, h] + term
    # These two multiply a frequency in float32 by a large number of days or seconds.
    is_coarse = name == "rote" or "sine" in options.get("kinds", "")
    np.testing.assert_allclose(mixed[0], expected, atol=5e-3 if is_coarse else 5e-5)


def test_a_backbone_that_passes_no_input_is_named():
    tokens, q = Tokens.from_times(TIMES[:-1], DIMS), torch.zeros(1, S, H, D)
    with pytest.raises(NotApplicable, match="given no x"):
        Attention(create_encoding("fox", DIMS), tokens, tokens, False)(0, q, q, q)


def test_fox_is_thirty_lines_of_public_api():
    text = (ROOT / "encodings/fox.py").read_text(encoding="utf-8")
    assert len(text.splitlines()) <= 30 and "from bench." not in text
