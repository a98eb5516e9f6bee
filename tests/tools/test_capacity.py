"""`capacity`, and each statement of docs/expressivity.md."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

from bench import DAY, Dims, Tokens, create_encoding, encoding_class, rotate
from bench.tools.capacity import SHAPES, share_explained
from tests.logs import START

RNG = np.random.default_rng(0)
Q, K = torch.tensor(RNG.normal(size=(2, 1, 1, 1, 8)))
FREQUENCIES = np.array([1.0, 0.37, 0.11, 0.05])


def score(query_angles, key_angles, q=Q, k=K):
    """Of one query and key under each row of `[times, planes]` angles."""

    def turned(x, angles):
        x = x.expand(1, len(angles), 1, -1)
        return rotate(x, x, torch.tensor(angles)[None, :, None])[0]

    return (turned(q, query_angles) * turned(k, key_angles)).sum(-1).flatten().numpy()


def linear(times):
    return np.outer(times, FREQUENCIES)


def test_a_score_is_one_cosine_per_plane():
    a, b = RNG.uniform(-9, 9, (2, 100, 4))
    q, k = (x.numpy().reshape(4, 2) @ [1, 1j] for x in (Q, K))
    wanted = (np.abs(q * k) * np.cos(a - b + np.angle(q / k))).sum(1)
    np.testing.assert_allclose(score(a, b), wanted, atol=1e-12)


def test_only_angles_that_are_linear_in_time_depend_on_the_gap_alone():
    now, then = RNG.uniform(1, 50, (2, 100))
    np.testing.assert_allclose(
        score(linear(now), linear(then)), score(linear(now + 7), linear(then + 7)), atol=1e-9
    )
    bent = [score(linear(np.log(now + s)), linear(np.log(then + s))) for s in (0, 7)]
    assert np.abs(bent[0] - bent[1]).max() > 0.1


def test_a_linear_rotation_never_fades():
    def at(gaps):
        return score(linear(gaps), linear(0 * gaps), Q, Q)

    gaps = np.arange(0, 2000, 0.05)
    assert np.square(at(gaps + 1e6)).mean() == pytest.approx(np.square(at(gaps)).mean(), rel=0.02)
    assert at(gaps + 1e6).max() > 0.99 * at(np.zeros(1))[0]


def test_no_rotation_has_more_than_two_dimensions_per_plane():
    angles = RNG.uniform(0, math.tau, (40, 4))  # any function of time at all
    scores = score(angles.repeat(40, axis=0), np.tile(angles, (40, 1))).reshape(40, 40)
    assert np.linalg.matrix_rank(scores, tol=1e-9) == 8
    sessions = np.abs(np.subtract.outer(*[np.arange(40)] * 2)) < 1.5
    strengths = np.linalg.svd(sessions.astype(float), compute_uv=False) ** 2
    assert strengths[:8].sum() < 0.6 * strengths.sum()


def test_an_angle_that_bends_can_mark_a_date():
    then = np.arange(10.0)
    marked = np.outer(then == 4, [math.pi] * 4)
    scores = score(0 * marked, marked, Q, Q) / Q.square().sum().item()
    np.testing.assert_allclose(scores, 1 - 2 * (then == 4), atol=1e-12)


def test_a_decay_makes_weights_fall_as_a_power_of_the_gap():
    dims = Dims(8, 1, time_origin=START)
    encoding = create_encoding("fade-rope", dims, initial_decay=0.5)
    tokens = Tokens.from_times(START + np.array([0, 300 * DAY, 400 * DAY]), dims)
    relations = encoding.relations(tokens, tokens)
    weights = encoding.logits(0, torch.zeros(1, 1, 3, 3), None, relations)[0, 0, 2].exp()
    assert (weights[0] / weights[1]).item() == pytest.approx(4**-0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "shape", "low", "high"),
    [
        ("rope", "daily cycle", 0, 0),
        ("clock-rope", "daily cycle", 0.98, 1),
        ("clock-rope", "17-hour cycle", 0, 0.05),
        ("spectral-rope", "17-hour cycle", 0.9, 1),
        ("hstu-bias", "session's edge", 0.9, 1),
    ],
)
def test_shares_are_what_the_formulas_imply(name, shape, low, high):
    assert low <= share_explained(encoding_class(name), SHAPES[shape]) <= high


def test_the_command_tabulates_and_stores_its_fits(cli, in_process, tmp_path):
    arguments = ("capacity", "--encodings", "rope,siren-rope-features")
    first, again = cli(*arguments), cli(*arguments)
    assert (first.status, first.out) == (0, again.out)
    assert "Fitted rope" in first.err and "Fitted" not in again.err
    assert "siren-rope-features is left out" in first.err
    table = pd.read_csv(tmp_path / "results/local/capacity.csv")
    assert table["shape"].tolist() == list(SHAPES)
