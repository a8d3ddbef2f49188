"""What sift assumes of the given labels: how often each one comes now, and how likely it is to be wrong."""

import math

import torch
from torch import Tensor

from nlcl_fast import ops

EVEN_ENOUGH = 0.9
"""A median label this near an even share is no background: the classes are simply all there."""


class LabelModel:
    """Of `outputs` places, the first `known` are classes. All is updated in place, so a new one needs no new graph."""

    def __init__(self, outputs: int, known: int, trust: float | None, device: torch.device) -> None:
        self._known, self._given_trust = known, trust
        self._present = (torch.arange(outputs, device=device) < known).float()
        self.prior, self.plain_noise = self._present / known, self._present.new_zeros(4, outputs)
        self._trust, self._rate, self._even_share = self._present.new_zeros(3)
        self._median_rank = torch.zeros(1, dtype=torch.int64, device=device)
        self.know(known)

    def know(self, classes: int) -> None:
        self.prior *= self._known / classes
        self.prior[self._known : classes], self._present[:classes], self._known = 1 / classes, 1, classes
        # With fewer than five classes, 0.6 would be too close to chance.
        self._trust.fill_(self._given_trust or max(0.6, (1 + 1 / max(classes, 2)) / 2))
        self._rate.fill_(0.03 * min(1, math.sqrt(10 / classes)))
        self._even_share.fill_(1 / classes)
        self._median_rank.fill_(classes // 2)
        self.plain_noise.copy_(ops.noise_matrix(self._trust, self._present))

    def observe(self, labels: Tensor) -> None:
        rate = self._rate * min(max(len(labels) / 16, 1), 16)  # The rate is for 16 labels.
        self.prior.mul_(1 - rate).index_add_(0, labels, (rate / len(labels)).expand(len(labels)))

    def floored_noise(self) -> Tensor:
        """A label that arrives no more often than the background is probably wrong: its class is hardly present."""
        floor = self.prior.sort(descending=True).values[self._median_rank]
        presence = (self.prior - floor).maximum(0.01 * self._even_share) * self._present
        level = floor / self._even_share
        return ops.noise_matrix(self._trust, presence, torch.minimum(level, EVEN_ENOUGH - level).div(0.2).clamp(0, 1))

    def log_odds(self, noise: Tensor, labels: Tensor) -> Tensor:
        """Of each label against an average other class, before its sample is looked at."""
        own = ops.noise_rows(noise, labels).gather(1, labels[:, None])[:, 0]
        return own.logit(1e-6) + (1 / self._even_share - 1).clamp(min=1).log()

    def mixed_prior(self, class_sizes: Tensor, share: float) -> Tensor:
        """Moved by `share` toward uniform over the classes in memory."""
        remembered = class_sizes.sign()
        return self.prior.lerp(remembered / remembered.sum(), share) + 1e-4 * self._present

    def state_dict(self) -> dict[str, Tensor]:
        return {"prior": self.prior}
