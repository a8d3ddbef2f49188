"""How often each label comes now, in a stream that may change at any moment."""

import torch
from torch import Tensor

SLOW_SAMPLES, QUICK_SAMPLES = 160, 6
"""For each class: how far back the two estimates look."""
SURPRISE = 8.0
"""In nats: the lead that the quick estimate needs to show a change."""


class LabelShares:
    """A long mean of the given labels, which starts afresh once a short one predicts them better (a CUSUM test).

    A moving average of one rate is either too noisy to tell a rare label from an absent one, or too slow to notice a
    class leaving before wrong samples have taken its slots.
    """

    def __init__(self, outputs: int, device: torch.device) -> None:
        self.shares, self._quick = torch.zeros(2, outputs, dtype=torch.float32, device=device)
        self.samples, self.steady_steps, self._lead = self.shares.new_zeros(3)
        """How many samples `shares` stands for, and the steps since the last change."""

    def observe(self, labels: Tensor, classes: Tensor) -> None:
        count, smoothing = len(labels), 0.1 / classes
        gain = ((self._quick[labels] + smoothing) / (self.shares[labels] + smoothing)).log().sum()
        steady = self._lead.add_(gain).clamp_(min=0) <= SURPRISE
        self._lead.mul_(steady)
        self.steady_steps.mul_(steady).add_(1)
        self.samples.mul_(steady).add_(count).clamp_(max=(SLOW_SAMPLES * classes).clamp(min=8 * count))

        batch = torch.zeros_like(self.shares).index_add_(0, labels, self.shares.new_full((count,), 1 / count))
        self.shares.lerp_(batch, count / self.samples)
        self._quick.lerp_(batch, count / self.samples.minimum(count + QUICK_SAMPLES * classes))

    def state_dict(self) -> dict[str, Tensor]:
        counters = {"samples": self.samples, "steady_steps": self.steady_steps, "lead": self._lead}
        return {"shares": self.shares, "quick": self._quick, **counters}
