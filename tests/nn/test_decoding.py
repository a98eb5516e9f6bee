"""Encodings in other people's models: a key cache, local time, and Llama's layout."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from bench import Attention, Dims, InputError, NotApplicable, Tokens, create_encoding, rotate
from bench.clock import clock_features
from bench.plugins.encodings import ENCODINGS
from tests.logs import START

DIMS = Dims(32, 2, layers=2, categories=3, features=2, time_origin=START, time_span=10**6)
S = 7


def tokens_of(one_ahead):
    times = START + torch.randint(10**5, (2, S + 1)).cumsum(1)
    content = {"category": torch.randint(3, (2, S)), "features": torch.randn(2, S, 2)}
    key = Tokens.from_times(times[:, :-1], DIMS, **content)
    return Tokens.from_times(
        times[:, 1:], DIMS, **content, one_ahead=True
    ) if one_ahead else key, key


@pytest.mark.parametrize("one_ahead", [False, True])
@pytest.mark.parametrize("name", ENCODINGS.names())
def test_decoding_step_by_step_equals_the_whole_pass(name, one_ahead):
    torch.manual_seed(0)
    encoding = create_encoding(name, DIMS).eval().requires_grad_(False)
    for parameter in encoding.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    (query, key), x, (q, k, v) = (
        tokens_of(one_ahead),
        torch.randn(2, S, 32),
        torch.randn(3, 2, S, 2, 16),
    )

    def outputs(first, end):
        attention = Attention(encoding, query[:, first:end], key[:, :end], strict=not one_ahead)
        inputs = (1, q[:, first:end], k[:, :end], v[:, :end])
        return (
            attention.embed(x[:, first:end]),
            attention(*inputs, x[:, :end]),
            attention.pointwise(*inputs, x[:, :end]),
            attention.with_sink(*inputs, torch.ones(2), torch.ones(2), x[:, :end]),
        )

    steps = [outputs(*bounds) for bounds in ((0, 1), (1, 2), (2, 5), (5, 6), (6, 7))]
    for parts, whole in zip(zip(*steps, strict=True), outputs(0, S), strict=True):
        torch.testing.assert_close(torch.cat(parts, dim=1), whole, atol=1e-5, rtol=1e-5)


def test_what_cannot_be_decoded_is_refused():
    (_, key), k, rope = tokens_of(False), torch.randn(2, S, 2, 16), create_encoding("rope", DIMS)
    with pytest.raises(InputError, match="must be the last steps"):
        Attention(rope, Tokens.from_times(key.time[:, -1:], DIMS), key, strict=False)
    with pytest.raises(InputError, match="Give each step its token"):
        Attention(create_encoding("alibi", DIMS), key, key, strict=False)(0, k[:, -1:], k, k)
    with pytest.raises(NotApplicable, match="no x of every key"):
        fox = Attention(create_encoding("fox", DIMS), key[:, -1:], key, strict=False)
        fox(0, k[:, -1:], k, k, torch.randn(2, 1, 32))


def test_a_zoned_column_gives_the_local_phases_of_training():
    seconds = START + 10**7 * np.arange(4)
    zoned = pd.to_datetime(seconds, unit="s", utc=True).tz_convert("America/New_York")
    wanted = clock_features(seconds, np.array([-5, -5, -4, -4]) * 3600, START, DIMS.time_span)
    for times in (zoned, pd.Series(zoned)):
        np.testing.assert_allclose(Tokens.from_times(times, DIMS).clock[0], wanted, atol=1e-5)


def test_the_halves_layout_is_llamas():
    q, k, angles = torch.randn(1, 3, 4, 8), torch.randn(1, 3, 2, 8), torch.randn(1, 3, 1, 4)
    cos, sin = angles.cos().repeat(1, 1, 1, 2), angles.sin().repeat(1, 1, 1, 2)
    for x, turned in zip((q, k), rotate(q, k, angles, layout="halves"), strict=True):
        torch.testing.assert_close(turned, x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin)


BARE = """
import os, sys
del os.environ["BENCH_CACHE"]
for name in "click pandas platformdirs pyarrow pydantic rich scipy sklearn".split():
    sys.modules[name] = None
import torch, bench
dims = bench.Dims(32, 2)
tokens, q = bench.Tokens.from_times([1, 2, 3], dims), torch.ones(1, 3, 2, 16)
for name in "siren-rope", "fade-rope-gap":
    attention = bench.Attention(bench.create_encoding(name, dims), tokens, tokens, False)
    print(attention(0, q, q, q).sum())
"""


def test_an_encoding_needs_only_torch_and_numpy(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CC", "false")  # so that the test compiles nothing
    done = subprocess.run([sys.executable, "-c", BARE], capture_output=True, text=True, check=False)
    assert done.stdout.count("tensor(96.") == 2, done.stderr
