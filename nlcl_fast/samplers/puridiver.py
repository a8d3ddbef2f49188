"""PuriDivER's memory: balanced classes, whose samples have a low loss and are unlike each other."""

from typing import Unpack

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from nlcl_fast import ops
from nlcl_fast.models.heads import Embedded, class_weights
from nlcl_fast.samplers.classes import class_sums
from nlcl_fast.samplers.memory import Placement
from nlcl_fast.samplers.scoring import ScoringSampler, Transform, as_it_is, in_parts, unwrapped
from nlcl_fast.samplers.store import Columns, SlotStore


def impurity(logits: Tensor, features: Tensor, labels: Tensor, relevant: Tensor, batch_loss: Tensor) -> Tensor:
    """Each sample's loss and its likeness to its classmates, standardised within the class and blended.

    `relevant` is `[classes, features]`, boolean. The better the model fits the last batch, the more likeness counts.
    """
    classes, safe = len(relevant), labels.clamp(min=0)
    size = class_sums(torch.ones_like(safe), labels, classes)[:, None]
    directions = normalize(features.float() * relevant[safe])
    likeness = (directions * (class_sums(directions, labels, classes) - directions)).sum(1)

    both = torch.stack([ops.tta_loss(logits[None], safe), likeness], 1)
    centred = both - class_sums(both, labels, classes) / size
    standard = centred / ((class_sums(centred.square(), labels, classes) / size).sqrt() + 1e-6)
    return standard[:, 0].lerp(standard[:, 1], (0.5 / batch_loss).clamp(max=0.5))


def relevant_features(model: nn.Module, known: Tensor) -> Tensor:
    """Where a class's weight in the classifier is above the mean of the `known` classes'."""
    weights = class_weights(model)
    return weights > (weights * known[:, None]).sum(0) / known.sum()


class _LogitsAndFeatures(Embedded):
    def forward(self, inputs: Tensor) -> Tensor:  # type: ignore[override]
        return torch.cat(super().forward(inputs), 1)


class PuriDivERSampler(ScoringSampler):
    """A class-balanced memory that weighs low loss against diversity. Each update scores the whole memory again.

    Args:
        model: A module that ends in a `torch.nn.Linear`, whose inputs are the features that are compared.
        capacity: The most samples to hold.
        transform: From a stored batch to the model's input.
    """

    def __init__(
        self,
        model: nn.Module,
        capacity: int = 500,
        *,
        transform: Transform | None = None,
        **placement: Unpack[Placement],
    ) -> None:
        super().__init__(_LogitsAndFeatures(unwrapped(model)), capacity, transform, as_it_is, **placement)
        self.model = model

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> int:
        classes = len(class_weights(self.model))
        outputs = in_parts(self._scorer, store.pooled(columns["samples"]), 128)[0].to(store.device)
        logits, features = outputs[:, :classes], outputs[:, classes:]
        labels = self._screen(y, classes, store.device)
        loss = ops.tta_loss(logits[None, store.capacity :], labels.clamp(min=0)).mean()
        relevant = relevant_features(self.model, class_weights(self.model).new_ones(classes)).to(store.device)
        scores = impurity(logits, features, torch.cat([store.labels, labels]), relevant, loss)
        store.contest(labels, scores, columns, balanced=True)
        return len(y)
