"""Partitioning reservoir sampling: each class has a quota, and those above theirs are likelier to lose a sample."""

from typing import Unpack

import torch
from torch import Tensor

from nlcl_fast.ops.checks import check_count
from nlcl_fast.samplers.base import Sampler
from nlcl_fast.samplers.classes import ranks_in_class
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.store import EMPTY, Columns, SlotStore


def admit_by_quota(
    store: SlotStore,
    labels: Tensor,
    columns: Columns,
    generator: torch.Generator,
    seen: Tensor,
    power: float = 0.0,
    worth: Tensor | None = None,
) -> None:
    """`seen` counts each label's arrivals so far, and is updated.

    A class loses random members or, given each arrival's `worth`, those of least. That is kept as the slot's score.
    """
    real, safe, arriving = labels >= 0, labels.clamp(min=0), len(labels)
    number = seen[safe] + ranks_in_class(labels)[0] + 1
    seen.index_add_(0, safe, real.long())
    share = seen.float().pow(power) * (seen > 0)
    quota = share * (store.limit / share.sum().clamp(min=1e-9))
    room = (store.labels >= 0).sum() + real.cumsum(0) <= store.limit
    wanted = real & (room | (store.uniform(arriving, generator) * number < quota[safe].clamp(min=1)))

    pool = torch.cat([store.labels, labels.where(wanted, EMPTY)])
    keys = store.uniform(len(pool), generator) if worth is None else torch.cat([-store.scores, worth])
    rank, size = ranks_in_class(pool, keys)
    # Drawing classes one by one from the softmax of their excess is a race of exponential clocks, in which a class's
    # clock slows by a factor of e with each sample that it loses. These are the logarithms of the times that it rings.
    waits = -torch.log1p(-store.uniform(len(seen) * arriving, generator).view(-1, arriving))
    rings = (waits.clamp(min=1e-9).log() + torch.arange(arriving, device=store.device)).logcumsumexp(1)
    members = pool.clamp(min=0)
    urgency = (size - quota[members] - rings[members, rank.clamp(max=arriving - 1)]).where(rank < arriving, -1e30)

    kept_scores = store.scores.clone()
    rows = store.contest(labels, urgency, columns, wanted=wanted)
    store.scores.copy_(kept_scores)
    store.set_scores(rows, -keys[store.capacity :])


class PRSSampler(Sampler):
    """Reservoir sampling toward a quota for each class.

    Args:
        capacity: The most samples to hold.
        classes: All labels lie below this.
        power: A class's quota follows its number of arrivals, raised to this. 0 is even, and 1 mirrors the stream.
    """

    def __init__(
        self, capacity: int = 500, *, classes: int = 1000, power: float = 0.0, **placement: Unpack[Placement]
    ) -> None:
        check_count("classes", classes, 1)
        if not 0 <= power <= 1:
            raise ValueError(f"power must lie between 0 and 1, not {power}")
        super().__init__(capacity, **placement)
        self._power, self._tallies = power, {"arrivals": torch.zeros(classes, dtype=torch.int64)}

    def refill(self, x: Tensor, y: Tensor, offered: int | None = None, **extras: Tensor) -> None:
        super().refill(x, y, offered, **extras)
        self._tallies["arrivals"] *= max(round(self._offered / max(len(y), 1)), 1)

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> int:
        seen = self._tally("arrivals", store.device)
        labels = self._screen(y, len(seen), store.device)
        admit_by_quota(store, labels, columns, self._chance(store.device), seen, self._power)
        return len(y)
