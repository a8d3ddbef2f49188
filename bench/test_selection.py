from functools import partial

import pytest
import torch

from bench import rivals
from nlcl_fast import ops

LOOPS = {"per-sample loop": rivals.evict_per_sample, "loop that groups once": rivals.evict_grouping_once}


@pytest.mark.parametrize(("capacity", "batch", "classes"), [(500, 16, 10), (7500, 64, 100)])
@pytest.mark.parametrize("backend", ["auto", "reference", *LOOPS])
def test_balanced_evict(timed, device, capacity, batch, classes, backend):
    # A balanced memory, and a batch from a task of two classes.
    labels = torch.cat([torch.randperm(capacity) % classes, torch.randint(2, (batch,))]).to(device)
    scores = torch.rand(len(labels), device=device)
    evict = LOOPS.get(backend, partial(ops.balanced_evict, backend=backend))
    timed(f"`balanced_evict`, {batch} into {capacity}", backend, lambda: evict(labels, scores, capacity))


@pytest.mark.parametrize("count", [500, 16_001])
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_mean_split(timed, device, count, backend):
    losses = torch.rand(count, device=device)
    timed(f"`mean_split`, {count}", backend, lambda: ops.mean_split(losses, 25, 50, backend=backend))
