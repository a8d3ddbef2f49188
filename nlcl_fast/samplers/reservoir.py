"""Reservoir sampling: each arrival gets a random score, and the lowest scores stay."""

from typing import Unpack

import torch
from torch import Tensor

from nlcl_fast.samplers.base import ANY_LABEL, Sampler
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.store import Columns, SlotStore


def admit_uniformly(
    store: SlotStore, labels: Tensor, columns: Columns, generator: torch.Generator, balanced: bool = False
) -> None:
    store.admit(labels, store.uniform(len(labels), generator), columns, balanced=balanced)


class ReservoirSampler(Sampler):
    """A uniform sample of the stream so far. With `balanced`, the classes share the slots evenly."""

    def __init__(self, capacity: int = 500, *, balanced: bool = False, **placement: Unpack[Placement]) -> None:
        super().__init__(capacity, **placement)
        self._balanced = balanced

    def refill(self, x: Tensor, y: Tensor, offered: int | None = None, **extras: Tensor) -> None:
        super().refill(x, y, offered, **extras)
        if self._store:  # What is left of many arrivals has the lowest of their scores.
            self._store.scores.mul_(len(y) / max(self._offered, len(y)))

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> int:
        labels = self._screen(y, ANY_LABEL, store.device)
        admit_uniformly(store, labels, columns, self._chance(store.device), self._balanced)
        return len(y)
