"""Asymmetric balanced sampling, AER's memory: of current classes high losses go, and of past classes low ones."""

import math
from typing import Unpack

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.scoring import ScoringSampler, Transform, as_it_is, in_parts
from nlcl_fast.samplers.store import EMPTY, Columns, SlotStore


def lowest_share(losses: Tensor, share: float) -> Tensor:
    """Boolean: the lowest `share` of a batch, and at least one sample."""
    return losses.argsort().argsort() < math.ceil(share * len(losses))


def eviction_weights(losses: Tensor, current: Tensor, filled: Tensor) -> Tensor:
    """The weights of the current group and of the past one each sum to its size."""
    groups = torch.stack([current & filled, ~current & filled])
    least, most = losses.where(groups, torch.inf).amin(1, True), losses.where(groups, -torch.inf).amax(1, True)
    scaled = ((losses - least) / (most - least)).nan_to_num(0.5).clamp(0, 1)
    weights = (torch.stack([scaled[0], 1 - scaled[1]]) + 1e-6) * groups
    return (weights * groups.sum(1, True) / weights.sum(1, True).clamp(min=1e-9)).sum(0)


def admit_asymmetrically(
    store: SlotStore,
    labels: Tensor,
    columns: Columns,
    generator: torch.Generator,
    losses: Tensor,
    current: Tensor,
    offered: Tensor,
) -> None:
    """Admit as a reservoir does. The slots' scores are their losses.

    `current` marks the classes of the present task, and `offered` counts the arrivals so far, and is updated.
    """
    real = labels >= 0
    wanted = real & (store.uniform(len(labels), generator) * (offered + real.cumsum(0)) < store.limit)
    offered += real.sum()
    stored = store.scores.clone()
    weights = eviction_weights(stored.clamp(min=0), current[store.labels.clamp(min=0)], store.labels >= 0)
    # The first of several exponential clocks to ring are a weighted draw without replacement.
    waits = -torch.log1p(-store.uniform(store.capacity, generator)) / weights.clamp(min=1e-12)
    rows = store.contest(labels, torch.cat([-waits, torch.full_like(losses, -1e30)]), columns, wanted=wanted)
    store.scores.copy_(stored)
    store.set_scores(rows, losses)


class ABSSampler(ScoringSampler):
    """A reservoir of each batch's lowest losses. The batch's classes count as current, and all others as past.

    Args:
        model: Any module that maps a batch to `[batch, classes]` logits.
        capacity: The most samples to hold.
        share: How much of each batch is offered.
        transform: From a stored batch to the model's input.
    """

    def __init__(
        self,
        model: nn.Module,
        capacity: int = 500,
        *,
        share: float = 0.25,
        transform: Transform | None = None,
        **placement: Unpack[Placement],
    ) -> None:
        if not 0 < share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {share}")
        super().__init__(model, capacity, transform, as_it_is, **placement)
        self._share, self._tallies = share, {"arrivals": torch.zeros((), dtype=torch.int64)}

    def refill(self, x: Tensor, y: Tensor, offered: int | None = None, **extras: Tensor) -> None:
        share, self._share = self._share, 1  # These have been chosen already.
        try:
            super().refill(x, y, offered, **extras)
        finally:
            self._share = share
        self._tallies["arrivals"].fill_(self._offered)

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> Tensor:
        generator = self._chance(store.device)
        reviewed = store.draw(min(len(y), store.capacity), generator)
        logits = in_parts(self._scorer, torch.cat([columns["samples"], store.columns["samples"][reviewed]]), 128)
        labels = self._screen(y, logits.shape[2], store.device)
        losses = ops.tta_loss(logits, torch.cat([labels, store.labels[reviewed]]).clamp(min=0)).float()
        losses, store.scores[reviewed] = losses[: len(y)], losses[len(y) :]

        bad = labels < 0
        offers = labels.where(lowest_share(losses.masked_fill(bad, torch.inf), self._share), EMPTY)
        current = bad.new_zeros(logits.shape[2] + 1).index_fill_(0, labels.clamp(min=-1), True)
        admit_asymmetrically(store, offers, columns, generator, losses, current, self._tally("arrivals", store.device))
        return ((offers >= 0) | bad).sum()
