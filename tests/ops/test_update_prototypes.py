import pytest
import torch
from torch.nn.functional import normalize

from nlcl_fast import ops
from tests.ops.calls import on_copies
from tests.ops.helpers import assert_close, strided

updated = on_copies(ops.update_prototypes, 1)


@pytest.mark.parametrize(("rows", "classes", "width"), [(0, 2, 4), (1, 1, 1), (150, 3, 19), (9, 12, 300)])
def test_it_equals_one_sample_at_a_time(target, dtype, rows, classes, width):
    prototypes, features = normalize(torch.randn(classes, width)).to(dtype), (3 * torch.randn(rows, width)).to(dtype)
    labels, gate = torch.randint(classes, (rows,)), torch.rand(rows) < 0.7
    labels[2::5] = ops.PADDING
    expected = prototypes.double()
    for feature, label in zip(normalize(features.double())[gate], labels[gate], strict=True):
        if label >= 0:
            expected[label] = normalize(0.8 * expected[label] + 0.2 * feature, dim=0)
    (actual,) = target(updated, prototypes, *map(strided, (features, labels, gate)), 0.8)
    assert_close(actual, expected.to(dtype))


def test_a_zero_prototype_takes_its_first_row_and_an_absent_class_stays_zero(target):
    features, labels = 5 * torch.eye(4)[[0, 0, 3, 3]], torch.tensor([0, 0, 2, 2])
    (actual,) = target(updated, torch.zeros(3, 4), features, labels, torch.ones(4, dtype=torch.bool))
    assert_close(actual, torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]))


def test_autograd_notices_the_change():
    prototypes, weights = torch.ones(1, 2), torch.ones(2, requires_grad=True)
    loss = (prototypes * weights).sum()
    ops.update_prototypes(prototypes, torch.ones(1, 2), torch.tensor([0]), torch.tensor([True]))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_view_that_cannot_be_updated_is_refused():
    with pytest.raises(ValueError, match="prototypes must be contiguous"):
        ops.update_prototypes(torch.ones(2, 2).T, torch.ones(1, 2), torch.tensor([0]), torch.tensor([True]))
