"""GDumb's greedy balancing."""

import torch
from torch import Tensor

from nlcl_fast.samplers.base import ANY_LABEL, Sampler
from nlcl_fast.samplers.store import Columns, SlotStore


def admit_greedily(store: SlotStore, labels: Tensor, columns: Columns, generator: torch.Generator) -> None:
    """A class that must shrink loses its latest arrivals first, and then random members."""
    latest = torch.arange(1, len(labels) + 1, dtype=torch.float32, device=store.device)
    scores = torch.cat([store.uniform(store.capacity, generator), latest])
    store.contest(labels, scores, columns, balanced=True, ties="score")


class GreedySampler(Sampler):
    """Balanced classes, filled by their first samples. A smaller class takes slots from the largest, at random."""

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> int:
        admit_greedily(store, self._screen(y, ANY_LABEL, store.device), columns, self._chance(store.device))
        return len(y)
