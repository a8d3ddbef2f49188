"""Rainbow Memory: of each class, samples spread evenly from the surest to the least sure."""

from typing import Unpack

import torch
from torch import Tensor, nn

from nlcl_fast.data.styles import PHOTOS
from nlcl_fast.samplers.classes import ranks_in_class
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.scoring import ScoringSampler, Transform, Views, in_parts, is_picture, picture_views
from nlcl_fast.samplers.store import Columns, SlotStore

VOTES = 12


def uncertainty(logits: Tensor) -> Tensor:
    """The share of views that disagree with the commonest prediction, from `[views, samples, classes]` logits."""
    votes = logits.argmax(2)
    return 1 - (votes == votes[:, None]).sum(0).amax(0) / len(votes)


def admit_spread(
    store: SlotStore, labels: Tensor, columns: Columns, generator: torch.Generator, uncertainties: Tensor
) -> None:
    """`uncertainties` are the slots' and then the arrivals'. Slots that the quotas leave over go at random."""
    pool, luck = torch.cat([store.labels, labels]), store.uniform(len(uncertainties), generator)
    rank, size = ranks_in_class(pool, uncertainties)
    quota = store.limit // ((rank == 0) & (pool >= 0)).sum().clamp(min=1)
    store.contest(labels, luck - (rank * quota % size < quota).float(), columns)


class RainbowSampler(ScoringSampler):
    """A class-balanced memory that spans easy and hard samples. Each update scores it all, so give it whole tasks.

    Args:
        model: Any module that maps a batch to `[batch, classes]` logits.
        capacity: The most samples to hold.
        transform: From a stored batch to the model's input.
        views: The perturbations that vote, as for `NTDSampler`. By default twelve: changes of geometry and colour for
            pictures, and for anything else noise of a tenth of each sample's deviation.
    """

    def __init__(
        self,
        model: nn.Module,
        capacity: int = 500,
        *,
        transform: Transform | None = None,
        views: Views | None = None,
        **placement: Unpack[Placement],
    ) -> None:
        super().__init__(model, capacity, transform, self._perturbed if views is None else views, **placement)

    def _perturbed(self, inputs: Tensor) -> Tensor:
        generator = self._chance(inputs.device)
        if is_picture(inputs):
            plans = PHOTOS.jitter.draw(
                VOTES, inputs.device, size=(inputs.shape[2], inputs.shape[3]), generator=generator
            )
            return picture_views(inputs, plans)
        if not inputs.is_floating_point():
            return inputs[None]
        noise = torch.randn(VOTES, 1, *inputs.shape[1:], dtype=inputs.dtype, device=inputs.device, generator=generator)
        deviation = inputs.reshape(len(inputs), -1).std(1, correction=0).view(-1, *[1] * (inputs.dim() - 1))
        return inputs + 0.1 * deviation * noise

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> int:
        classes = self._scorer(columns["samples"][:1]).shape[2]
        unsure = in_parts(lambda part: uncertainty(self._scorer(part))[None], store.pooled(columns["samples"]))[0]
        admit_spread(store, self._screen(y, classes, store.device), columns, self._chance(store.device), unsure)
        return len(y)
