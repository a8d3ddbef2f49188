import math
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nlcl_fast import ops
from nlcl_fast.ops.balanced_evict import gate
from nlcl_fast.samplers import SlotStore


def filled_store(labels, capacity, spare=1):
    store = SlotStore(capacity, torch.device("cpu"), spare)
    store.add_column("ids", (), torch.int64)
    return store, store.admit(labels, torch.rand(len(labels)), {"ids": torch.arange(len(labels))})


def test_with_spare_rows_every_arrival_stays_readable():
    store, rows = filled_store(torch.arange(8) % 2, capacity=3, spare=8)
    assert store.columns["ids"][rows].tolist() == list(range(8))


def test_a_batch_that_is_turned_away_stays_readable_too():
    store, _ = filled_store(torch.zeros(3, dtype=torch.int64), capacity=3, spare=3)
    rows = store.admit(torch.zeros(2, dtype=torch.int64), torch.full((2,), 9.0), {"ids": torch.tensor([7, 8])})
    assert (rows.tolist(), store.columns["ids"].tolist()[:5]) == ([3, 4], [0, 1, 2, 7, 8])


def test_drawing_by_class_size_evens_out_the_classes():
    store, _ = filled_store(torch.tensor([0] * 2 + [2] * 18), capacity=30)
    sizes, generator = store.class_sizes(3), torch.Generator().manual_seed(0)
    assert sizes.tolist() == [2, 0, 18]
    slots = torch.cat([store.draw(1, generator, sizes[store.labels.clamp(min=0)]) for _ in range(1000)])
    assert store.labels[slots].bincount().tolist() == pytest.approx([500, 0, 500], abs=50)


_SCORES = st.sampled_from([0.0, 1.0, 2.0, 3.5, -math.inf, math.inf, math.nan])
_BATCHES = st.lists(st.lists(st.tuples(st.integers(-1, 3), _SCORES), min_size=1, max_size=7), min_size=3, max_size=12)


@settings(max_examples=150)
@given(_BATCHES, st.integers(1, 9), st.booleans(), st.sampled_from(["label", "score"]), st.integers(0, 12))
def test_heaps_that_last_admit_as_the_reference_does(batches, capacity, balanced, ties, meddled_at):
    store = SlotStore(capacity, torch.device("cpu"), spare=7)
    for step, batch in enumerate(batches):
        if step == meddled_at:
            store.scores.neg_()
            store.labels[:1].clamp_(max=0)
        labels, scores = map(torch.tensor, zip(*batch, strict=True))
        groups = torch.cat([store.labels, labels]).clamp(max=3 if balanced else 0)
        expected = ops.balanced_admit(
            groups, torch.cat([store.scores, scores]), capacity, ties=ties, backend="reference"
        )
        assert store.admit(labels, scores, {}, balanced=balanced, ties=ties).tolist() == expected.tolist()


def test_a_memory_that_is_left_alone_is_not_scanned_again(monkeypatch):
    if not ops.backend_status()["cpp"].device_type:
        pytest.skip("the C++ kernels are not built")
    store = SlotStore(4, torch.device("cpu"))
    store.admit(torch.tensor([0, 0, 0, 1]), torch.tensor([1.0, 3, 2, 9]), {})
    copy = pickle.loads(pickle.dumps(store))
    assert copy.admit(torch.tensor([1]), torch.tensor([0.0]), {}).tolist() == [1]
    monkeypatch.setattr(gate, "balanced_admit", None)
    assert store.admit(torch.tensor([1]), torch.tensor([0.0]), {}).tolist() == [1]
