import pytest
import torch
from torch import nn

from bench import Sine, run_layers
from bench.nn.layers import Dropout


def test_run_layers_applies_each_layer_in_turn():
    x, linear = torch.randn(3, 16), nn.Linear(16, 4)
    assert torch.equal(run_layers([linear, Sine(3.0)], x), torch.sin(3 * linear(x)))


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropout, ones = Dropout(rate, scale=0.5), torch.ones(333, 301)
    out = dropout(ones)
    assert (out == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    assert out.max().item() == pytest.approx(0.5 / (1 - rate), rel=1e-4)
    assert torch.equal(dropout.eval()(ones), 0.5 * ones)
