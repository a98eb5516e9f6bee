"""What is checked of an attention layer before it is timed."""

import pytest
import torch

from bench import Encoding
from bench.plugins.encodings import ENCODINGS
from bench.tools.kernels.cases import attention_case
from bench.tools.kernels.measure import Timing

# The generated events have no features.
TIMED = [name for name in ENCODINGS.names() if name != "siren-rope-features"]


def case_of(make, backward):
    timing = Timing("attention", "mine", (2, 4, 16, 32), backward)
    return attention_case(timing, make, torch.device("cpu"))


@pytest.mark.parametrize("name", TIMED)
def test_every_encoding_of_run_all_can_be_timed(name):
    assert case_of(ENCODINGS.get(name), backward=True).facts["peak_mb"] > 0


@pytest.mark.parametrize("backward", [False, True])
def test_only_the_backward_pass_is_timed_in_training_mode(backward):
    modes = []

    class Watched(Encoding):
        def bias(self, query, key):
            modes.append(self.training)

    case = case_of(Watched, backward)
    modes.clear()
    case.run()
    assert set(modes) == {backward}


def test_an_encoding_that_reads_the_future_is_refused():
    class Peeking(Encoding):
        def embed(self, x, query, key):
            return x + x[:, -1:]

    with pytest.raises(AssertionError, match="mine is not finite and causal"):
        case_of(Peeking, backward=False)
