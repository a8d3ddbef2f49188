import pytest
import torch

from nlcl_fast.samplers import SlotStore


def filled_store(labels, capacity, spare=1):
    store = SlotStore(capacity, torch.device("cpu"), spare)
    store.add_column("ids", (), torch.int64)
    return store, store.admit(labels, torch.rand(len(labels)), {"ids": torch.arange(len(labels))})


def test_with_spare_rows_every_arrival_stays_readable():
    store, rows = filled_store(torch.arange(8) % 2, capacity=3, spare=8)
    assert store.columns["ids"][rows].tolist() == list(range(8))


def test_drawing_by_class_size_evens_out_the_classes():
    store, _ = filled_store(torch.tensor([0] * 2 + [2] * 18), capacity=30)
    sizes, generator = store.class_sizes(3), torch.Generator().manual_seed(0)
    assert sizes.tolist() == [2, 0, 18]
    slots = torch.cat([store.draw(1, generator, sizes[store.labels.clamp(min=0)]) for _ in range(1000)])
    assert store.labels[slots].bincount().tolist() == pytest.approx([500, 0, 500], abs=50)
