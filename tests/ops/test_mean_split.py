import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nlcl_fast import ops
from tests.ops.helpers import strided
from tests.targets import reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def split(run, losses, *args, **options):
    return [part.tolist() for part in run(ops.mean_split, torch.as_tensor(losses), *args, **options)]


def test_by_hand(target):
    # The mean is 3, which is itself noisy.
    assert split(target, [1.0, 7, 0, 3, 1, 6], 2, 4) == [[True, False, True, False, True, False], [2, 0], [1, 5, 3, -1]]


def test_nothing_to_split(target, dtype):
    assert split(target, torch.full((8,), 0.7, dtype=dtype), 2, 3) == [[False] * 8, [-1, -1], [0, 1, 2]]


def test_a_threshold_that_no_sample_passes(target):
    assert split(target, [0.5, 0.7], 1, 1, threshold=0.1) == [[False, False], [-1], [1]]
    assert split(target, [0.5, 0.7], 1, 1, threshold=0.7) == [[True, False], [0], [1]]


def test_a_loss_that_is_not_finite_is_noisiest_and_spoils_nothing(target):
    assert split(target, [1, math.inf, math.nan, 3], 1, 3) == [[True, False, False, False], [0], [2, 1, 3]]


@pytest.mark.parametrize("count", [0, 1, 37, 500])
def test_parity(kernel, dtype, count):
    losses = strided(torch.rand(count).to(dtype))
    assert split(kernel, losses, 25, 50) == split(reference, losses, 25, 50)


def test_ranks_are_right_beyond_the_first_tile(kernel):
    losses = torch.rand(1100).half()
    assert split(kernel, losses, 25, 600) == split(reference, losses, 25, 600)
    assert split(kernel, losses, 3, 2) == split(reference, losses, 3, 2)


@given(
    st.lists(st.sampled_from([-1.0, -0.0, 0.0, 0.5, 2.0, math.inf, math.nan])), st.integers(0, 20), st.integers(0, 20)
)
def test_parity_with_ties(kernel, losses, lowest, highest):
    assert split(kernel, losses, lowest, highest) == split(reference, losses, lowest, highest)
