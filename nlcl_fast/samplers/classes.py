"""Sums and ranks within each class, in shapes that do not depend on the labels."""

import torch
from torch import Tensor


def ranks_in_class(labels: Tensor, keys: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """How many classmates of each sample have a lower key, or by default come earlier; and the size of its class."""
    order = torch.arange(len(labels), device=labels.device) if keys is None else keys.argsort(stable=True)
    grouped, by_label = labels[order].sort(stable=True)
    first, beyond = (torch.searchsorted(grouped, labels, right=right) for right in (False, True))
    return order[by_label].argsort() - first, beyond - first


def class_sums(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """For each sample, the sum of `values` over its class. Those with a negative label form one class more."""
    groups = labels.clamp(min=-1) + 1
    return values.new_zeros(classes + 1, *values.shape[1:]).index_add_(0, groups, values)[groups]
