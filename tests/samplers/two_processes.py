"""Run under torchrun. Each process compares the shared memory with one that it fills alone from the whole stream."""

import os

import pytest
import torch
from torch import distributed as dist
from torch import nn

import nlcl_fast

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))
parallel = nn.parallel.DistributedDataParallel(model)
optimiser = torch.optim.SGD(model.parameters(), 0.05)
stream = [(torch.randn(size, 6), torch.randint(4, (size,))) for size in [16, 7, 1, 16, 40, 16]]

for name in [name for name in nlcl_fast.__all__ if name.endswith("Sampler")]:
    sampler_type, scores = getattr(nlcl_fast, name), name[:3] not in ("Res", "Gre", "PRS")
    shared = sampler_type(*[parallel] * scores, 24, seed=rank)
    alone = sampler_type(*[model] * scores, 24, seed=0, distributed=False)
    for step, (x, y) in enumerate(stream):
        mine = torch.arange(len(y)).tensor_split(2)[rank]
        if len(y) > 3:
            nn.functional.cross_entropy(parallel(x[mine]), y[mine]).backward()
            optimiser.step()
            optimiser.zero_grad()
            for buffer in model.buffers():  # So that there is one model to compare with.
                dist.broadcast(buffer, 0)
        shared.update(x[mine], y[mine], ids=100 * step + mine)
        alone.update(x, y, ids=100 * step + torch.arange(len(y)))
        for _ in range(rank):  # Draws are each process's own business.
            shared.sample(3)
    torch.testing.assert_close(shared.take(None, "ids"), alone.take(None, "ids"), msg=name)
    draws = [None, None]
    shared._draws = 0
    dist.all_gather_object(draws, shared.draw(8).tolist())
    assert draws[0] != draws[1], name

with pytest.raises(ValueError, match="different kinds of batch"):
    nlcl_fast.ReservoirSampler().update(torch.ones(2, 3 + rank), torch.tensor([0, 1]))
with pytest.raises(ValueError, match="found -1"):
    nlcl_fast.ReservoirSampler().update(torch.ones(1, 3), torch.tensor([-rank]))
print("agreed", flush=True)
dist.barrier()
os._exit(0)  # Gloo's threads now and then abort an interpreter that is shutting down.
