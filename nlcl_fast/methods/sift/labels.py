"""What sift assumes of the given labels: which classes are arriving now, and how likely each label is to be wrong."""

import torch
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.methods.sift.drift import LabelShares
from nlcl_fast.methods.sift.look_alikes import LookAlikes
from nlcl_fast.ops.tensors import pick

# The first three are in even shares, of 1 / classes.
HIGHEST_FLOOR = 0.7
"""A label that comes more often than this is no background."""
LOWEST_FLOOR = 0.05
"""Below this there is no background to speak of, and an absent label says nothing of its class."""
LEAST_PRESENCE = 0.002
EVIDENCE_RATE = 1 / 6400
"""For each sample."""
BACKGROUND_WEIGHT = 1.3
"""Doubt is then gone once background labels have about three quarters of common ones' agreement."""


class LabelModel:
    """Of `outputs` places, the first `known` are classes. All is updated in place, so a new one needs no new graph."""

    def __init__(self, outputs: int, known: int, trust: float | None, device: torch.device) -> None:
        self._given_trust, self.given = trust, LabelShares(outputs, device)
        self._look_alikes = LookAlikes(outputs, device)
        self._even, self._predicted = self.given.shares.new_zeros(2, outputs)
        self.plain_noise, self._evidence = self._even.new_zeros(4, outputs), self._even.new_zeros(2, 2)
        self._trust, self._classes = self._even.new_zeros(2)
        self._median_rank = torch.zeros(1, dtype=torch.int64, device=device)
        self.know(known)

    def know(self, classes: int) -> None:
        self._even[:classes] = 1 / classes
        # Halfway from chance to certainty.
        self._trust.fill_(self._given_trust or (1 + 1 / max(classes, 2)) / 2)
        self._classes.fill_(classes)
        self._median_rank.fill_(classes // 2)
        self.plain_noise.copy_(ops.noise_matrix(self._trust, self._even))

    def observe(self, labels: Tensor, probabilities: Tensor) -> None:
        self.given.observe(labels, self._classes)
        self._look_alikes.observe(labels, probabilities)

    def look_alikes(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The class that each label is often given to by mistake, and its added weight in that label's row."""
        return self._look_alikes.classes[labels], self._look_alikes.weights[labels]

    def floored_noise(self, labels: Tensor, probabilities: Tensor) -> Tensor:
        """A label that is no more common than the background is wrong, unless the teacher agrees with such labels."""
        shares = self.given.shares
        floor = shares.sort(descending=True).values[self._median_rank].minimum(HIGHEST_FLOOR / self._classes)
        excess = shares - floor - 2 * (floor / self.given.samples).sqrt()
        doubt = self._doubt(labels, probabilities, excess[labels] <= 0)
        blend = doubt * (floor * self._classes / LOWEST_FLOOR).clamp(max=1)
        return ops.noise_matrix(self._trust, excess.maximum(LEAST_PRESENCE * self._even), blend)

    def _doubt(self, labels: Tensor, probabilities: Tensor, in_background: Tensor) -> Tensor:
        """1 if background labels say nothing of their samples, and 0 if they say about as much as common ones.

        What a label says is how far the teacher's probability of it stands above its usual one.
        """
        self._predicted.lerp_(probabilities.mean(0), len(labels) / self.given.samples)
        agreement = pick(probabilities, labels) - self._predicted[labels]
        sides = torch.stack([in_background, ~in_background]).float()
        self._evidence.lerp_(torch.stack([sides @ agreement, sides.sum(1)]), min(EVIDENCE_RATE * len(labels), 0.1))
        background, common = self._evidence[0] / (self._evidence[1] + 1e-6)
        return ((common - BACKGROUND_WEIGHT * background) / common.maximum(0.1 / self._classes)).clamp(0, 1)

    def log_odds(self, noise: Tensor, labels: Tensor) -> Tensor:
        """Of each label against an average other class, before its sample is looked at."""
        own = pick(ops.noise_rows(noise, labels), labels)
        return own.logit(1e-6) + (self._classes - 1).clamp(min=1).log()

    def prior(self, noise: Tensor, evenness: Tensor | float) -> Tensor:
        """The shares of the true classes among arrivals, moved toward even ones."""
        weights = self._look_alikes.weights
        given = self.given.shares / (1 + weights)
        true = ops.true_shares(noise, given).index_add_(0, self._look_alikes.classes, given * weights)
        return (true * self._even.sign()).lerp(self._even, evenness)

    def state_dict(self) -> dict[str, Tensor]:
        doubts = {"predicted": self._predicted, "evidence": self._evidence}
        return self.given.state_dict() | self._look_alikes.state_dict() | doubts
