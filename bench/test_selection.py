from functools import partial

import pytest
import torch

from bench import rivals
from nlcl_fast import ops
from nlcl_fast.samplers import SlotStore

SECTION, GRAPHED = "Selection", True


@pytest.mark.parametrize(("capacity", "batch", "classes"), [(500, 16, 10), (7501, 64, 100), (50_000, 1024, 10_000)])
def test_balanced_evict(race, device, capacity, batch, classes):
    # A balanced memory, and a batch from a task of two classes.
    labels = torch.cat([torch.randperm(capacity) % classes, torch.randint(2, (batch,))]).to(device)
    arguments = labels, torch.rand(len(labels), device=device), capacity
    ours, others = rivals.against_reference(ops.balanced_evict, *arguments)
    others["a loop that groups once"] = partial(rivals.evict_grouping_once, *arguments)
    if capacity < 10_000:
        others["a per-sample loop"] = partial(rivals.evict_per_sample, *arguments)
    race(f"`balanced_evict`, {batch:,} into {capacity:,}", ours, others)


@pytest.mark.parametrize(("capacity", "shape"), [(500, (3, 32, 32)), (7500, (3, 32, 32)), (1_000_000, (16,))])
def test_admission(race, device, capacity, shape):
    """Eviction, and the writing of labels, scores and samples."""
    store = SlotStore(capacity, device, spare=16)
    store.add_column("samples", shape, torch.uint8)

    def admitting(count):
        labels, samples = torch.randint(10, (count,), device=device), store.columns["samples"][:count].clone()
        return partial(store.admit, labels, torch.rand(count, device=device), {"samples": samples})

    admitting(capacity)()
    race(f"Admitting 16 to a memory of {capacity:,}", admitting(16))


@pytest.mark.parametrize("count", [500, 16_001])
def test_mean_split(race, device, count):
    losses = torch.rand(count, device=device)
    race(f"`mean_split`, {count:,}", *rivals.against_reference(ops.mean_split, losses, 25, 50))
