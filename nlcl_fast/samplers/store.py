"""Fixed slots on a device. Admitting and drawing read no value back."""

import torch
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.ops import tensors
from nlcl_fast.ops.balanced_evict import Ties
from nlcl_fast.ops.balanced_evict.gate import Gate

EMPTY = ops.PADDING
"""The label of an empty slot."""
MAX_CAPACITY = 100_000_000

Columns = dict[str, Tensor]
"""A batch's rows, by the name of their column."""


class SlotStore:
    """Holds up to `capacity` samples, each with a label, a score and a row in every column. It may grow to `limit`.

    Filled slots come first. After the last slot lie `spare` rows, where arrivals that are turned away land, so that
    admission needs no branch. With a spare row for each arrival, a whole batch stays readable until the next one.
    """

    # Tensors made in inference mode could not be updated outside it.
    @torch.inference_mode(False)
    def __init__(self, capacity: int, device: torch.device, spare: int = 1, limit: int | None = None) -> None:
        self.limit = capacity if limit is None else limit
        self.capacity, self.device, self._rows = capacity, device, capacity + spare
        self._labels = torch.full((self._rows,), EMPTY, device=device)
        self._scores = torch.zeros(self._rows, dtype=torch.float32, device=device)
        self.columns: Columns = {}
        self._gate = Gate()

    @property
    def labels(self) -> Tensor:
        return self._labels[: self.capacity]

    @property
    def scores(self) -> Tensor:
        return self._scores[: self.capacity]

    def on_host(self) -> bool:
        return tensors.on_host(self._labels)

    def labels_at(self, rows: Tensor) -> Tensor:
        """Of slots or spare rows."""
        return self._labels[rows]

    def count(self) -> int:
        return int((self.labels >= 0).sum())

    def reserve(self, arrivals: int) -> bool:
        """Grow until `arrivals` have free slots, or to the limit. Return whether that moved the tensors."""
        if self.capacity >= self.limit or (needed := self.count() + arrivals) <= self.capacity:
            return False
        self.grow(min(max(needed, 2 * self.capacity), self.limit))
        return True

    def clear(self) -> None:
        self._labels.fill_(EMPTY)
        self._scores.zero_()

    def pooled(self, samples: Tensor) -> Tensor:
        """Those of all slots, followed by these."""
        return torch.cat([self.columns["samples"][: self.capacity], samples])

    def uniform(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.rand(count, dtype=torch.float32, device=self.device, generator=generator)

    @torch.inference_mode(False)
    def grow(self, capacity: int) -> None:
        rows = self._rows + capacity - self.capacity

        def grown(column: Tensor, fill: int) -> Tensor:
            fresh = column.new_full((rows, *column.shape[1:]), fill)
            fresh[: self.capacity] = column[: self.capacity]
            return fresh

        self._labels, self._scores = grown(self._labels, EMPTY), grown(self._scores, 0)
        self.columns = {name: grown(column, 0) for name, column in self.columns.items()}
        self.capacity, self._rows = capacity, rows

    def state_dict(self) -> dict[str, Tensor]:
        """Every slot's label, and views of the rest of the filled ones."""
        filled = self.count()
        columns = {"scores": self._scores, **self.columns}
        return {"labels": self.labels} | {name: column[:filled] for name, column in columns.items()}

    @torch.inference_mode(False)
    def add_column(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        self.columns[name] = torch.zeros(self._rows, *shape, dtype=dtype, device=self.device)
        return self.columns[name]

    def admit(
        self,
        labels: Tensor,
        scores: Tensor,
        columns: Columns,
        *,
        wanted: Tensor | None = None,
        balanced: bool = True,
        ties: Ties = "label",
    ) -> Tensor:
        """Add a batch, evict as `ops.balanced_evict` does, and return the row where each arrival landed.

        Arrivals that are not `wanted` are turned away. Without `balanced`, all samples compete as one class.
        """
        arrivals = labels if wanted is None else labels.where(wanted, EMPTY), scores
        stored = self._labels, self._scores
        rows, any_stays = self._gate.place(stored, self.capacity, arrivals, balanced, ties)
        if not (spare_for_all := self.capacity + labels.shape[0] <= self._rows):
            rows.clamp_max_(self._rows - 1)
        if any_stays or spare_for_all:  # Or else there is nothing to read back.
            self.write(rows, labels, columns)
            self.set_scores(rows, scores)
        self._gate.settle(stored)
        return rows

    def contest(
        self,
        labels: Tensor,
        scores: Tensor,
        columns: Columns,
        *,
        wanted: Tensor | None = None,
        balanced: bool = False,
        ties: Ties = "label",
    ) -> Tensor:
        """`admit`, with new `scores` for the slots ahead of the arrivals' own."""
        self.rescore(slice(self.capacity), scores[: self.capacity])
        return self.admit(labels, scores[self.capacity :], columns, wanted=wanted, balanced=balanced, ties=ties)

    def rescore(self, slots: Tensor | slice, scores: Tensor) -> None:
        """A slot whose score is -inf has a trusted label, and keeps that score."""
        self._scores[slots] = scores.masked_fill(self._scores[slots].isneginf(), -torch.inf)

    def set_scores(self, rows: Tensor, scores: Tensor) -> None:
        self._scores.index_copy_(0, rows, scores)

    def write(self, rows: Tensor, labels: Tensor, columns: Columns) -> None:
        self._labels.index_copy_(0, rows, labels)
        for name, values in columns.items():
            self.columns[name].index_copy_(0, rows, values)

    def stage(self, labels: Tensor, columns: Columns) -> Tensor:
        """Put a batch in the spare rows, where it can be read together with the slots. Returns those rows."""
        rows = torch.arange(self.capacity, self.capacity + len(labels), device=self.device)
        self.write(rows, labels, columns)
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
