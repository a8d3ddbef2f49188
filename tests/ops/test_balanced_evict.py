import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nlcl_fast import ops
from tests.ops.helpers import strided
from tests.targets import reference

TIES = ["label", "score"]


def one_at_a_time(labels, scores, capacity, ties="label"):
    alive = [i for i, label in enumerate(labels) if label >= 0]
    while len(alive) > capacity:
        sizes = Counter(labels[i] for i in alive)
        if unscored := [i for i in alive if math.isnan(scores[i])]:
            alive.remove(min(unscored, key=labels.__getitem__))
        elif ties == "label":
            alive.remove(min(alive, key=lambda i: (-sizes[labels[i]], labels[i], -scores[i])))
        else:
            alive.remove(min(alive, key=lambda i: (-sizes[labels[i]], -scores[i], labels[i])))
    return [i in alive for i in range(len(labels))]


def evict(run, labels, scores, capacity, op=ops.balanced_evict, **options):
    labels, scores = torch.tensor(labels, dtype=torch.int64), torch.tensor(scores, dtype=torch.float32)
    return run(op, labels, scores, capacity, **options).tolist()


def test_the_worst_of_the_largest_class_goes(target):
    assert evict(target, [0, 0, 0, 1], [1, 3, 2, 9], 3) == [True, False, True, True]


def test_ties(target):
    assert evict(target, [5, 5, 2, 2], [9, 1, 1, 1], 3) == [True, True, False, True]
    assert evict(target, [5, 5, 2, 2], [9, 1, 1, 1], 3, ties="score") == [False, True, True, True]


def test_nan_goes_first(target):
    assert evict(target, [0, 0, 1], [1, math.inf, math.nan], 2) == [True, True, False]


def test_arrivals_take_the_vacant_slots_in_order(target):
    # Slot 1 is evicted and slot 2 is empty. The second arrival is turned away.
    assert evict(target, [0, 0, -1, 1, 0, 2], [1, 5, 0, 1, 7, 1], 3, ops.balanced_admit) == [1, 4, 2]


samples = st.tuples(
    st.sampled_from([-100, 0, 1, 2, 7, 1_000_000, 2**62]),
    st.sampled_from([-math.inf, -1.5, -0.0, 0.0, 0.25, 0.5, 3.0, math.inf, math.nan]),
)


@pytest.mark.parametrize("ties", TIES)
@given(st.lists(samples, min_size=8, max_size=60) | st.lists(samples, max_size=4), st.integers(0, 30))
def test_equals_the_one_at_a_time_rule(target, ties, rows, capacity):
    labels, scores = [row[0] for row in rows], [row[1] for row in rows]
    assert evict(target, labels, scores, capacity, ties=ties) == one_at_a_time(labels, scores, capacity, ties)


@pytest.mark.parametrize(("count", "capacity", "classes"), [(0, 4, 2), (516, 500, 10), (301, 40, 2), (333, 99, 10_000)])
@pytest.mark.parametrize("op", [ops.balanced_evict, ops.balanced_admit])
def test_parity(kernel, dtype, op, count, capacity, classes):
    args = strided(torch.randint(classes, (count,))), strided(torch.randn(count).to(dtype)), capacity
    assert torch.equal(kernel(op, *args), reference(op, *args))


@pytest.mark.parametrize("count", [7516, 8192, 100_000])
@pytest.mark.parametrize("ties", TIES)
def test_large_memories(device, ties, count):
    labels, scores = torch.randint(100, (count,)), torch.rand(count).half()
    slots = ops.balanced_admit(labels.to(device), scores.to(device), count - 1000, ties=ties)
    assert torch.equal(slots.cpu(), reference(ops.balanced_admit, labels, scores, count - 1000, ties=ties))
