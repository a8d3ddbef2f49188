import math
from importlib import import_module

import pytest
import torch

from nlcl_fast import ops
from tests.ops.helpers import SHAPES, assert_close, strided
from tests.targets import reference


def test_by_hand(target):
    # The label has probability 1/2 in one view and 1/4 in the other.
    logits = torch.tensor([[[1.0, 1]], [[1, 3]]]).log()
    assert_close(target(ops.tta_loss, logits, torch.tensor([0])), torch.tensor([1.5 * math.log(2)]))


def test_more_views_than_are_loaded_at_once(kernel):
    args = torch.randn(11, 7, 10), torch.randint(10, (7,))
    assert_close(kernel(ops.tta_loss, *args), reference(ops.tta_loss, *args))


def test_so_many_short_rows_that_each_has_a_thread(kernel, monkeypatch):
    if kernel.backend == "triton":
        monkeypatch.setattr(import_module("nlcl_fast.ops.tta_loss.kernel"), "_THREADS_TO_FILL_A_GPU", 0)
    args = torch.randn(5, 37, 10), torch.randint(10, (37,))
    assert_close(kernel(ops.tta_loss, *args), reference(ops.tta_loss, *args))


@pytest.mark.parametrize("views", [1, 5])
@pytest.mark.parametrize(("rows", "classes"), SHAPES)
def test_parity(kernel, dtype, views, rows, classes):
    args = (3 * torch.randn(views, rows, classes)).to(dtype), torch.randint(classes, (rows,))
    assert_close(kernel(ops.tta_loss, *args), reference(ops.tta_loss, *args))


def test_strided(kernel):
    args = torch.randn(3, 37, 19), torch.randint(19, (37,), dtype=torch.int32)
    assert_close(kernel(ops.tta_loss, *map(strided, args)), reference(ops.tta_loss, *args))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_extreme_logits(target, dtype):
    inf, nan = math.inf, math.nan
    logits = torch.tensor([[[1024, -1024, 0], [-inf, 0, 0], [0, -inf, 0], [0, 0, nan], [0, 0, -nan], [0, 0, inf]]])
    losses = target(ops.tta_loss, logits.to(dtype), torch.ones(6, dtype=torch.int64))
    assert_close(losses, torch.tensor([2048, math.log(2), inf, nan, nan, nan]))


def test_a_whole_block_of_masked_classes(target):
    logits = torch.full((1, 1, 9000), -math.inf)
    logits[..., -2:] = 0
    assert_close(target(ops.tta_loss, logits, torch.tensor([8999])), torch.tensor([math.log(2)]))
