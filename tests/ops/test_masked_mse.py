import pytest
import torch

from nlcl_fast import ops
from tests.ops.helpers import SHAPES, assert_close, logits_and_labels, strided
from tests.targets import reference


def test_by_hand(target):
    # The softmax is (1/2, 1/4, 1/4), and the mask leaves (1/2, 1/4, 0).
    logits = torch.tensor([[2.0, 1, 1]] * 3).log()
    losses = target(ops.masked_mse, logits, torch.tensor([0, 1, 2]), torch.tensor([True, True, False]))
    assert_close(losses, torch.tensor([1 / 4 + 1 / 16, 1 / 4 + 9 / 16, 1 / 4 + 1 / 16 + 1]) / 2)


@pytest.mark.parametrize(("rows", "classes"), SHAPES)
def test_parity(kernel, dtype, rows, classes):
    args = *logits_and_labels(rows, classes, dtype), torch.rand(classes) < 0.7
    assert_close(kernel(ops.masked_mse, *args), reference(ops.masked_mse, *args))


def test_strided(kernel):
    args = *logits_and_labels(37, 19), torch.rand(19) < 0.7
    assert_close(kernel(ops.masked_mse, *map(strided, args)), reference(ops.masked_mse, *args))


def test_confident_samples_keep_their_order(target):
    logits = torch.tensor([[margin, 0.0, 0.0] for margin in (8, 10, 12, 14)])
    losses = target(ops.masked_mse, logits, torch.zeros(4, dtype=torch.int64), torch.ones(3, dtype=torch.bool))
    assert (losses.diff() < 0).all()


def test_a_class_with_no_samples(target):
    losses = target(ops.masked_mse, torch.randn(4, 3), torch.tensor([0, 0, 2, 2]), torch.tensor([True, False, True]))
    assert losses.shape == (4,)
    assert losses.isfinite().all()
