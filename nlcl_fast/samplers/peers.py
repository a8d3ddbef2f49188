"""The processes of a data-parallel job, which keep one memory between them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist


def local_model(model: nn.Module) -> nn.Module:
    """Without DistributedDataParallel, whose forward pass would talk to the other processes."""
    inner = getattr(model, "_orig_mod", model)
    return inner.module if isinstance(inner, nn.parallel.DistributedDataParallel) else model


class Peers:
    """Unless `wanted` and in a process group, there is only this process, and every call returns what it was given."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted

    @property
    def count(self) -> int:
        return dist.get_world_size() if self.wanted and dist.is_available() and dist.is_initialized() else 1

    @property
    def rank(self) -> int:
        return dist.get_rank() if self.count > 1 else 0

    def exchange(self, value: Any) -> list[Any]:
        values = [value] * self.count
        if len(values) > 1:
            dist.all_gather_object(values, value)
        return values

    def join(self, part: Tensor, sizes: list[int]) -> Tensor:
        """Every process's rows, in the order of their ranks."""
        device = torch.device("cuda") if dist.get_backend() == "nccl" else part.device
        padded = part.new_zeros(max(sizes), *part.shape[1:], device=device)
        padded[: len(part)] = part
        parts = [torch.empty_like(padded) for _ in sizes]
        # As bytes, since a backend takes only some dtypes.
        dist.all_gather([each.view(-1).view(torch.uint8) for each in parts], padded.view(-1).view(torch.uint8))
        return torch.cat([each[:size] for each, size in zip(parts, sizes, strict=True)]).to(part.device)

    def share_out(self, work: Callable[[Tensor], Tensor], samples: Tensor) -> Tensor:
        """`work(samples)`, which is `[views, samples, ...]`, with each process doing a part. All get the same bits."""
        if self.count == 1:
            return work(samples)
        parts = samples.tensor_split(self.count)
        mine = parts[self.rank]
        # A process with no part still needs the result's shape.
        done = work(mine if len(mine) else samples[:1]).transpose(0, 1)[: len(mine)]
        return self.join(done, [len(part) for part in parts]).transpose(0, 1)
