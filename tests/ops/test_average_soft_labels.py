import pytest
import torch

from nlcl_fast import ops
from tests.ops.calls import on_copies
from tests.ops.helpers import SHAPES, assert_all_close, logits_and_labels, strided


@pytest.mark.parametrize(("rows", "classes"), SHAPES)
def test_only_the_named_samples_move(target, dtype, rows, classes):
    table, logits = torch.rand(rows + 3, classes), logits_and_labels(rows, classes, dtype)[0]
    index = torch.randperm(rows + 3)[:rows]
    index[1::3] = ops.PADDING
    real, expected = index >= 0, table.clone()
    expected[index[real]] = 0.7 * table[index[real]] + 0.3 * logits[real].float().softmax(1)
    actual = target(on_copies(ops.average_soft_labels, 1), table, strided(index), strided(logits), 0.7)
    assert_all_close(actual, (expected, expected[index.clamp(min=0)] * real[:, None]))


@pytest.mark.parametrize(("index", "message"), [([1, 1], "must not name a sample twice"), ([0, -1], "but found -1")])
def test_a_bad_index_changes_nothing(index, message):
    table = torch.zeros(2, 3)
    with pytest.raises(ValueError, match=message):
        ops.average_soft_labels(table, torch.tensor(index), torch.ones(2, 3))
    assert not table.any()
