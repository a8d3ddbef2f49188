import math
from collections import Counter
from importlib import import_module

import pytest
import torch
from hypothesis import given, settings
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


@pytest.mark.parametrize(("count", "arrivals"), [(7516, 1000), (8192, 1000), (100_000, 1000), (300_001, 128)])
@pytest.mark.parametrize("ties", TIES)
def test_large_memories(device, ties, count, arrivals):
    labels, scores = torch.randint(100, (count,)), torch.rand(count).half()
    slots = ops.balanced_admit(labels.to(device), scores.to(device), count - arrivals, ties=ties)
    assert torch.equal(slots.cpu(), reference(ops.balanced_admit, labels, scores, count - arrivals, ties=ties))


@pytest.mark.parametrize(("classes", "spacing"), [(1, 1), (10, 1), (3000, 1), (3000, 2**40 + 1)])
@pytest.mark.parametrize("ties", TIES)
def test_a_few_evictions_from_a_balanced_memory(kernel, ties, classes, spacing):
    labels = torch.cat([torch.randperm(9000) % classes, torch.randint(classes, (17,)) // 2]) * spacing
    args = labels, torch.rand(len(labels)).bfloat16(), 9000
    assert torch.equal(kernel(ops.balanced_admit, *args, ties=ties), reference(ops.balanced_admit, *args, ties=ties))


@pytest.mark.parametrize("ties", TIES)
@settings(max_examples=12)
@given(st.lists(samples, min_size=2, max_size=8), st.integers(17, 200), st.integers(1, 16), st.randoms())
def test_shortlists_of_shortlists_lose_no_victim(kernel, ties, kinds, count, arrivals, random):
    if kernel.backend != "triton":
        pytest.skip("only Triton makes shortlists")
    labels, scores = zip(*random.choices(kinds, [4**rank for rank in range(len(kinds))], k=count), strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(import_module("nlcl_fast.ops.balanced_evict.kernel"), "_PAIRS_AN_EVICTION", 0)
        patch.setattr(import_module("nlcl_fast.ops.balanced_evict.shortlist"), "_BLOCK", 64)
        for op in ops.balanced_evict, ops.balanced_admit:
            args = labels, scores, count - arrivals, op
            assert evict(kernel, *args, ties=ties) == evict(reference, *args, ties=ties)
