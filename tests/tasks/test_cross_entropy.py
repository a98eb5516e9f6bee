"""The cross-entropy's C kernel, against the same loss in plain PyTorch."""

import shutil

import pytest
import torch
from hypothesis import given, strategies as st

from bench.nn.torch_state import torch_state
from bench.tasks.next_item.softmax import full_cross_entropy
from tests.nn.test_fused import assert_agree

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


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
