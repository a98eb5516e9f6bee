"""Chains of layers and the cross-entropy, by their C kernels, against PyTorch's own modules."""

import shutil

import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn

from bench import Architecture, Sine, run_layers
from bench.nn.backbone import Block
from bench.nn.layers import Dropout
from bench.nn.torch_state import torch_state
from bench.tasks.next_item.softmax import full_cross_entropy
from tests.nn.test_fused import assert_agree

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def shaken(module):
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return module


def is_fused(out):
    return type(out.grad_fn).__name__ == "_RunChainBackward"


@given(
    rows=st.sampled_from([1, 3, 32, 77]),
    inputs=st.sampled_from([1, 5, 16, 50]),
    width=st.sampled_from([7, 16, 48, 80]),
    outputs=st.sampled_from([1, 8, 32]),
    has_bias=st.booleans(),
)
def test_a_chain_agrees_with_its_layers(rows, inputs, width, outputs, has_bias):
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Linear(inputs, width, has_bias),
        Sine(3.0),
        nn.LayerNorm(width),
        Dropout(0.3, 0.5),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )
    x = torch.randn(inputs, 2, rows).permute(2, 1, 0).requires_grad_()
    assert_agree(lambda: run_layers([layers], x), [x, *shaken(layers).parameters()])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("has_actions", [False, True])
def test_a_blocks_two_chains_agree_with_its_layers(threads, has_actions):
    torch.manual_seed(0)
    block = shaken(Block(Architecture(32, 2, 1, 64, dropout=0.2, has_actions=has_actions), 0))
    x, actions = (torch.randn(130, 50, 32, requires_grad=True) for _ in range(2))

    def compute():
        state, q, k, v = block.project(x, actions if has_actions else None)
        return block.finish(x, state + q * k + v)

    assert is_fused(compute())
    with torch_state(threads):
        assert_agree(compute, [x, actions, *block.parameters()])


@pytest.mark.parametrize("size", [1e-3, 1, 700, 1e6])
def test_the_sine_is_exact_for_any_number_of_turns(size):
    x = (size * torch.linspace(-1, 1, 1600)).view(-1, 16).requires_grad_()
    out = run_layers([Sine()], x)
    assert is_fused(out)
    found = out, *torch.autograd.grad(out.sum(), x)
    torch.testing.assert_close(found, (x.sin(), x.cos()), rtol=0, atol=5e-7)


def test_a_nan_stays_in_its_row():
    x = torch.randn(3, 16)
    x[1, 2] = torch.nan
    out = run_layers([nn.Linear(16, 16), nn.ReLU(), Sine(), nn.LayerNorm(16)], x)
    assert out.isnan().any(1).tolist() == [False, True, False]


def test_what_the_kernel_cannot_take_is_left_to_pytorch():
    x, linear, calls = torch.randn(3, 16), nn.Linear(16, 16), []
    assert is_fused(run_layers([linear], x))
    assert torch.equal(run_layers([linear, nn.Tanh()], x), linear(x).tanh())
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        run_layers([nn.Linear(32, 16)], x)
    linear.register_forward_hook(lambda *_: calls.append(1))
    assert not is_fused(run_layers([linear], x)) and calls == [1]


@given(
    rows=st.sampled_from([1, 31, 70]),
    items=st.sampled_from([1, 96, 97, 300]),
    width=st.sampled_from([5, 32, 48]),
    mixed=st.booleans(),
)
def test_the_cross_entropy_agrees_with_the_plain_path(rows, items, width, mixed):
    torch.manual_seed(0)
    state, table = (torch.randn(count, width, requires_grad=True) for count in (rows, items))
    target, also = torch.randint(items, (rows,)), (-5 * torch.rand(rows)).requires_grad_()
    assert_agree(
        lambda: full_cross_entropy(state, table, target, also if mixed else None),
        [state, table, also],
    )


def test_the_cross_entropy_sums_over_threads():
    torch.manual_seed(0)
    state, table = (torch.randn(count, 32, requires_grad=True) for count in (6500, 100))
    target = torch.randint(100, (6500,))
    with torch_state(3):
        assert_agree(lambda: full_cross_entropy(state, table, target), [state, table])
