"""`balanced_admit` for a memory that lasts, at a cost that follows the batch."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from nlcl_fast.ops import tensors
from nlcl_fast.ops.backends import resolve
from nlcl_fast.ops.balanced_evict import Ties, balanced_admit


class Gate:
    """Says where arrivals go. On a CPU it keeps the slots in heaps, for as long as nothing else changes them."""

    def __init__(self) -> None:
        self._ranking: Any = None
        self._rule: tuple[bool, Ties] | None = None
        self._left_as: tuple[int, ...] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Gate, ()  # A copy builds its own heaps.

    def place(
        self, stored: tuple[Tensor, Tensor], capacity: int, arrivals: tuple[Tensor, Tensor], balanced: bool, ties: Ties
    ) -> tuple[Tensor, bool]:
        """Each arrival's row, and False if it is known that none stays. Write them there, and then call `settle`.

        Each pair is labels and scores. Only the first `capacity` of the stored ones are slots.
        """
        rule = (balanced, ties) if tensors.on_host(stored[0]) and resolve("auto", "cpu") == "cpp" else None
        # Ranking takes longer than one admission, so it waits for a memory that has been left alone.
        left_alone = rule is not None and rule == self._rule and self._left_as == _stamp(*stored)
        self._rule, self._left_as = rule, None
        if not left_alone:
            self._ranking = None
            groups, scores = (torch.cat([old[:capacity], new]) for old, new in zip(stored, arrivals, strict=True))
            return balanced_admit(groups if balanced else groups.clamp_(max=0), scores, capacity, ties=ties), True
        if self._ranking is None:
            slots = [part[:capacity] for part in stored]
            self._ranking = import_module("nlcl_fast._native").Ranking(*slots, balanced, ties == "score")
        rows = torch.empty_like(arrivals[0])
        return rows, self._ranking.admit(*arrivals, rows)

    def settle(self, stored: tuple[Tensor, Tensor]) -> None:
        self._left_as = _stamp(*stored) if self._rule else None


def _stamp(labels: Tensor, scores: Tensor) -> tuple[int, ...]:
    """It changes whenever they do."""
    return labels.data_ptr(), labels.numel(), labels._version, scores._version
