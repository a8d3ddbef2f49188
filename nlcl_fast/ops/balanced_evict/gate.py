"""`balanced_admit` for a memory that lasts, at a cost that follows the batch."""

from collections.abc import Iterator
from contextlib import contextmanager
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
        self._left_as: object = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Gate, ()  # A copy builds its own heaps.

    @contextmanager
    def admitting(
        self, slots: tuple[Tensor, Tensor], arrivals: tuple[Tensor, Tensor], balanced: bool, ties: Ties
    ) -> Iterator[Tensor]:
        """Each pair is labels and scores. Inside the block, write the arrivals to the rows that it gives."""

        def state() -> object:
            return [(part.data_ptr(), len(part), part._version) for part in slots], balanced, ties

        ranks = tensors.on_host(slots[0]) and resolve("auto", "cpu") == "cpp"
        # Ranking takes longer than one admission, so it waits for a memory that has been left alone.
        left_alone, self._left_as = ranks and self._left_as == state(), None
        if left_alone:
            self._ranking = self._ranking or import_module("nlcl_fast._native").Ranking(
                *[part.numpy() for part in slots], balanced, ties == "score"
            )
            rows = torch.empty_like(labels := arrivals[0].contiguous())
            self._ranking.admit(labels.numpy(), arrivals[1].contiguous().numpy(force=True), rows.numpy())
        else:
            self._ranking = None
            groups, scores = map(torch.cat, zip(slots, arrivals, strict=True))
            rows = balanced_admit(groups if balanced else groups.clamp_(max=0), scores, len(slots[0]), ties=ties)
        yield rows
        self._left_as = state() if ranks else None
