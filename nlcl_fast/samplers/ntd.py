"""Noisy Test Debiasing: keep, of each class, the samples whose loss over several views is lowest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Unpack

from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.scoring import (
    SCORED_AT_ONCE,
    ScoringSampler,
    Transform,
    Views,
    in_parts,
    is_picture,
    picture_views,
)
from nlcl_fast.samplers.store import Columns, SlotStore


@dataclass(frozen=True)
class NTDPolicy:
    """NTD's rules for scoring, shared by the sampler and the `ntd` method."""

    view_logits: Callable[[Tensor], Tensor]
    """From stored samples to logits of shape `[views, samples, classes]`."""
    mean_logits: bool
    rescore: bool

    def score(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = logits.float().mean(0, keepdim=True) if self.mean_logits else logits
        return ops.tta_loss(logits, labels.clamp(min=0)).float()

    def stale(self, offered: int, arriving: int, capacity: int) -> int:
        """How many slots to score again before this batch is admitted: all, ahead of the first eviction."""
        evicts = offered + arriving > capacity
        return min(offered, capacity) if evicts and (self.rescore or offered <= capacity) else 0

    def refresh(self, store: SlotStore, slots: int) -> None:
        for first in range(0, slots, SCORED_AT_ONCE):
            part = slice(first, min(first + SCORED_AT_ONCE, slots))
            store.rescore(part, self.score(self.view_logits(store.columns["samples"][part]), store.labels[part]))


def default_views(inputs: Tensor) -> Tensor:
    """Five crops of each picture, resized back. Anything that is not a picture is its own one view."""
    if not is_picture(inputs):
        return inputs[None]
    return picture_views(inputs, ops.five_crops(inputs.shape[2], inputs.shape[3], inputs.device))


class NTDSampler(ScoringSampler):
    """A class-balanced replay memory that keeps the samples whose labels the model finds most plausible.

    Each arrival is scored by its mean loss over several views. While the memory is over capacity, the highest score of
    the largest class is evicted. The model runs in evaluation mode, and is left as it was found.

    Args:
        model: Any module that maps a batch to `[batch, classes]` logits.
        capacity: The most samples to hold.
        transform: From a stored batch to the model's input, so that uint8 can be stored.
        views: From the model's input to `[views, batch, ...]` or a list of batches; or a list of functions that each
            make one view. By default, five crops of a `[batch, channels, height, width]` picture, resized back.
        mean_logits: Score by the loss of the mean logits, rather than by the mean of the losses.
        rescore: Score the whole memory again at every update, rather than only when it first fills.
        graph: On a GPU, replay the scoring as a CUDA graph. The model's code must then do the same on every call, and
            its weights must only be updated in place.
    """

    def __init__(
        self,
        model: nn.Module,
        capacity: int = 500,
        *,
        transform: Transform | None = None,
        views: Views | None = None,
        mean_logits: bool = False,
        rescore: bool = False,
        graph: bool = False,
        **placement: Unpack[Placement],
    ) -> None:
        super().__init__(model, capacity, transform, default_views if views is None else views, graph, **placement)
        self._policy = NTDPolicy(self._scorer, mean_logits, rescore)

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> int:
        logits = in_parts(self._scorer, columns["samples"])
        labels = self._screen(y, logits.shape[2], store.device)
        scores = self._policy.score(logits, labels)
        self._policy.refresh(store, self._policy.stale(self._offered, len(y), store.capacity))
        store.admit(labels, scores, columns)
        return len(y)
