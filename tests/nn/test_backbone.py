import pytest
import torch

from bench.nn.layers import Dropout


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropout, ones = Dropout(rate, scale=0.1), torch.ones(333, 301)
    out = dropout(ones)
    assert (out == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    assert out.mean().item() == pytest.approx(0.1, rel=0.01)
    torch.testing.assert_close(dropout.eval()(ones, residual=ones), 1.1 * ones)
