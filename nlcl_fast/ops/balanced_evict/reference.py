"""The one-at-a-time rule without its loop.

Call the number of better samples in a sample's class its level. The sample is its class's worst exactly when the class
has level + 1 members, so the rule evicts by falling level, and samples of one level by the rule for ties.
"""

import torch
from torch import Tensor


def _then_by(order: Tensor, keys: Tensor, *, descending: bool = False) -> Tensor:
    """Sort `order` by `keys`, with its present arrangement breaking ties."""
    return order[keys[order].argsort(descending=descending, stable=True)]


def balanced_evict(labels: Tensor, scores: Tensor, capacity: int, ties_by_score: bool) -> tuple[Tensor, Tensor]:
    count = labels.shape[0]
    index = torch.arange(count, device=labels.device)

    # Every order below runs from the longest-lived sample to the first one evicted.
    by_class = _then_by(_then_by(index.flip(0), scores), labels, descending=True)
    grouped = ~labels[by_class]
    level = torch.empty_like(index).scatter(0, by_class, index - torch.searchsorted(grouped, grouped))
    level = torch.where(labels < 0, count + 1, torch.where(scores.isnan(), count, level)).int()

    order = _then_by(by_class, scores) if ties_by_score else by_class
    keep = torch.empty_like(labels, dtype=torch.bool).scatter(0, _then_by(order, level), index < capacity) & (
        labels >= 0
    )

    admitted = keep[capacity:]
    vacant = torch.searchsorted((~keep[:capacity]).cumsum(0), admitted.cumsum(0))
    return keep, torch.where(admitted, vacant, index[capacity:])
