"""The contrastive losses as modules. Their state is in buffers, and changes only when you ask it to."""

import math

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.ops.checks import INTEGERS, check, check_count, check_features, checked_indices
from nlcl_fast.ops.tensors import Reduction, unit

__all__ = ["PrototypeLoss", "QueueLoss", "SupConLoss"]


class SupConLoss(nn.Module):
    """`ops.supcon_loss`: pulls rows of one label together, and pushes the others apart."""

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        self.temperature = temperature

    def forward(self, features: Tensor, labels: Tensor, reduction: Reduction = "mean") -> Tensor:
        return ops.supcon_loss(features, labels, self.temperature, reduction=reduction)


class PrototypeLoss(nn.Module):
    """`ops.prototype_loss` against moving class centres. A class takes no part until `start` has seen it.

    Args:
        classes: How many prototypes there are.
        width: The features' width.
        temperature: Divides the cosine similarities.
        momentum: The share of a prototype that each update keeps.
        gate: Only a row whose loss is below this updates its prototype.
    """

    prototypes: Tensor

    def __init__(
        self, classes: int, width: int, temperature: float = 0.1, momentum: float = 0.999, gate: float = math.log(2)
    ) -> None:
        super().__init__()
        check_count("classes", classes, 1)
        self.temperature, self.momentum, self.gate = temperature, momentum, gate
        self.register_buffer("prototypes", torch.zeros(classes, width))

    def forward(self, features: Tensor, labels: Tensor, reduction: Reduction = "mean") -> Tensor:
        return ops.prototype_loss(features, self.prototypes, labels, self.temperature, reduction=reduction)

    @torch.no_grad()
    def start(self, features: Tensor, labels: Tensor) -> None:
        """Give each class that has no prototype yet the mean direction of its rows, if there are any."""
        classes, width = self.prototypes.shape
        check_features("features", features, "rows", width)
        labels = checked_indices("labels", labels, features.shape[0], classes, padded=True)
        directions = unit(features)
        directions = directions.where((labels >= 0)[:, None] & directions.isfinite().all(1, keepdim=True), 0)
        sums = directions.new_zeros(classes, width).index_add_(0, labels.clamp(min=0), directions)
        self.prototypes.copy_(torch.where(self.prototypes.any(1, keepdim=True), self.prototypes, unit(sums)))

    @torch.no_grad()
    def update(self, features: Tensor, labels: Tensor, predictions: Tensor) -> None:
        """Move prototypes toward the rows that pass the gate and whose label is the predicted class."""
        check("predictions", predictions, INTEGERS, features.shape[0])
        passes = (self(features, labels, "none") < self.gate) & (labels == predictions)
        started = self.prototypes[labels.long().clamp(0, self.prototypes.shape[0] - 1)].any(1)
        ops.update_prototypes(self.prototypes, features, labels, passes & started, self.momentum)


class QueueLoss(nn.Module):
    """`ops.queue_loss` against the last `length` keys that were pushed.

    Args:
        length: How many keys are remembered.
        width: Their width.
        temperature: Divides the cosine similarities.
    """

    queue: Tensor
    labels: Tensor
    pushed: Tensor

    def __init__(self, length: int, width: int, temperature: float = 0.1) -> None:
        super().__init__()
        check_count("length", length, 1)
        self.temperature = temperature
        self.register_buffer("queue", torch.zeros(length, width))
        self.register_buffer("labels", torch.full((length,), ops.PADDING))
        self.register_buffer("pushed", torch.zeros((), dtype=torch.int64))

    def forward(self, queries: Tensor, keys: Tensor, reduction: Reduction = "mean") -> Tensor:
        return ops.queue_loss(queries, keys, self.queue, self.temperature, reduction=reduction)

    def push(self, keys: Tensor, labels: Tensor | None = None) -> None:
        """Remember `keys`, and their labels if there are any. The loss does not use the labels."""
        if labels is None:
            labels = self.labels.new_zeros(keys.shape[0])
        ops.queue_push(self.queue, self.labels, self.pushed, keys, labels)

    def clear(self) -> None:
        self.queue.zero_()
        self.labels.fill_(ops.PADDING)
        self.pushed.zero_()
