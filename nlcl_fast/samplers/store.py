"""Fixed slots on a device. Nothing here reads a value back or keeps changing state on the host."""

import torch
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.ops.balanced_evict import Ties

EMPTY = -100
"""The label of an empty slot, which PyTorch's losses ignore."""
MAX_CAPACITY = 100_000_000


class SlotStore:
    """Holds up to `capacity` samples, each with a label, a score and a row in every named column.

    Filled slots come first. After the last slot lie `spare` rows, where arrivals that are turned away land, so that
    admission needs no branch. With a spare row for each arrival, a whole batch stays readable until the next one.
    """

    def __init__(self, capacity: int, device: torch.device, spare: int = 1) -> None:
        self.capacity, self.device, self._rows = capacity, device, capacity + spare
        self._labels = torch.full((self._rows,), EMPTY, device=device)
        self._scores = torch.zeros(self._rows, dtype=torch.float32, device=device)
        self.columns: dict[str, Tensor] = {}

    @property
    def labels(self) -> Tensor:
        return self._labels[: self.capacity]

    @property
    def scores(self) -> Tensor:
        return self._scores[: self.capacity]

    def add_column(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        self.columns[name] = torch.zeros(self._rows, *shape, dtype=dtype, device=self.device)
        return self.columns[name]

    def admit(
        self, labels: Tensor, scores: Tensor, columns: dict[str, Tensor], *, balanced: bool = True, ties: Ties = "label"
    ) -> Tensor:
        """Add a batch, evict as `ops.balanced_evict` does, and return the row where each arrival landed.

        Without `balanced`, all samples compete as one class.
        """
        groups = torch.cat([self.labels, labels])
        if not balanced:
            groups.clamp_(max=0)
        rows = ops.balanced_admit(groups, torch.cat([self.scores, scores]), self.capacity, ties=ties)
        rows = rows.clamp_(max=self._rows - 1)
        self._labels.index_copy_(0, rows, labels)
        self._scores.index_copy_(0, rows, scores)
        for name, values in columns.items():
            self.columns[name].index_copy_(0, rows, values)
        return rows

    def draw(self, count: int, generator: torch.Generator, rarity: Tensor | None = None) -> Tensor:
        """`count` distinct slots, filled ones first, each with a weight of 1 / its `rarity`."""
        waits = torch.rand(self.capacity, device=self.device, generator=generator)
        if rarity is not None:
            # The first of several exponential clocks to ring are a weighted draw without replacement.
            waits = torch.log1p(-waits) * -rarity
        return waits.masked_fill_(self.labels < 0, torch.inf).topk(count, largest=False).indices

    def class_sizes(self, classes: int) -> Tensor:
        """`[classes]`: how many slots each label fills."""
        filled = (self.labels >= 0).float()
        return filled.new_zeros(classes).index_add_(0, self.labels.clamp(min=0), filled)
