"""A reservoir of the samples whose labels are plausible. The very easiest are purer still, but teach too little."""

from typing import Unpack

from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.samplers.classes import ranks_in_class
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.scoring import ScoringSampler, Transform, as_it_is, in_parts
from nlcl_fast.samplers.store import Columns, SlotStore


class PlausibleSampler(ScoringSampler):
    """Balanced classes, and of each a uniform sample of those whose loss was low for their class and batch.

    Args:
        model: Any module that maps a batch to `[batch, classes]` logits.
        capacity: The most samples to hold.
        share: How much of each class in a batch counts as plausible. Others stay only until one of those comes.
        transform: From a stored batch to the model's input.
    """

    def __init__(
        self,
        model: nn.Module,
        capacity: int = 500,
        *,
        share: float = 0.5,
        transform: Transform | None = None,
        **placement: Unpack[Placement],
    ) -> None:
        if not 0 < share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {share}")
        super().__init__(model, capacity, transform, as_it_is, **placement)
        self._share = share

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> int:
        logits = in_parts(self._scorer, columns["samples"], 128)
        labels = self._screen(y, logits.shape[2], store.device)
        losses = ops.tta_loss(logits, labels.clamp(min=0))
        rank, size = ranks_in_class(labels, losses)
        # Its place in the whole batch stands in for the classmates that a sample lacks.
        place = ((rank + losses.argsort().argsort() / len(y)) / size).float()
        luck = store.uniform(len(y), self._chance(store.device))
        store.admit(labels, luck.where(place < self._share, 1 + place), columns)
        return len(y)
