import pytest
import torch

from nlcl_fast import ops
from tests.ops.calls import on_copies
from tests.ops.helpers import strided


def pushed(target, length, width, batches, dtype=torch.float32):
    """The state after pushing batches of labels, whose features equal them."""
    state = torch.zeros(length, width, dtype=dtype), torch.full((length,), ops.PADDING), torch.tensor(0)
    for labels in batches:
        features = strided(labels[:, None].repeat(1, width).float())
        state = target(on_copies(ops.queue_push, 3), *state, features, strided(labels))
    return state


@pytest.mark.parametrize(
    ("sizes", "kept"), [([4, 4, 0, 3], range(1, 11)), ([25], range(15, 25)), ([3, 25], range(18, 28))]
)
def test_wrapping_around_keeps_the_last_items_with_their_labels(target, dtype, sizes, kept):
    queue, labels, count = pushed(target, 10, 3, torch.arange(sum(sizes)).split(sizes), dtype)
    assert labels.tolist() == sorted(kept, key=lambda item: item % 10)
    assert torch.equal(queue, labels[:, None].expand(-1, 3).to(dtype))
    assert count == sum(sizes)


@pytest.mark.parametrize(("length", "width"), [(1, 1), (50, 7), (400, 130)])
def test_padding_is_skipped(target, length, width):
    items = torch.arange(1, 201).masked_fill(torch.rand(200) < 0.3, ops.PADDING)
    expected = torch.full((length,), ops.PADDING)
    for position, item in enumerate(items[items > 0]):
        expected[position % length] = item
    queue, labels, _ = pushed(target, length, width, [torch.full((2,), ops.PADDING), *items.split([1, 70, 129])])
    assert torch.equal(labels, expected)
    assert torch.equal(queue, expected.clamp(min=0)[:, None].expand(-1, width).float())
