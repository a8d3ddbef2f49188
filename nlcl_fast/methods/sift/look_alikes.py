"""Wrong labels that are not spread evenly: for each label, the one class that it is often given to by mistake."""

import torch
from torch import Tensor

LEAST_LEAD, FULL_LEAD = 0.06, 0.12
"""In probability. Classes that are merely hard to tell apart seldom pass the first."""
FULL_MARGIN = 0.1
MOST_WEIGHT = 0.4
SAMPLES = 150
"""For each label: how far back its lead looks."""


class LookAlikes:
    """Each label has one class on trial, so that time and memory do not grow with the square of the classes.

    Its lead is how much likelier the teacher finds it, among the label's arrivals, than the average other class.
    The margin is how much likelier the label's own class is than this one.
    """

    def __init__(self, outputs: int, device: torch.device) -> None:
        self.classes = torch.zeros(outputs, dtype=torch.int64, device=device)
        self._surplus, self._margin = torch.zeros(2, outputs, dtype=torch.float32, device=device)

    def observe(self, labels: Tensor, probabilities: Tensor, known: Tensor) -> None:
        others, tried = probabilities.scatter(1, labels[:, None], 0), self.classes[labels]
        own, alike = probabilities.gather(1, labels[:, None])[:, 0], others.gather(1, tried[:, None])[:, 0]
        leads, rate = alike - others.sum(1) / (known - 1).clamp(min=1), 1 / max(SAMPLES, len(labels))
        self._surplus.index_add_(0, labels, leads - LEAST_LEAD - self._surplus[labels], alpha=rate).clamp_(min=0)
        self._margin.index_add_(0, labels, own - alike - self._margin[labels], alpha=rate)

        # A class with no surplus left gives way to the likeliest other class of the label's last arrival.
        order = torch.arange(len(labels), device=labels.device)
        last = torch.zeros_like(self.classes).scatter_reduce_(0, labels, order, "amax")[labels]
        self.classes[labels] = tried.where(self._surplus[labels] > 0, others.argmax(1)[last])

    def weights(self) -> Tensor:
        """What each label's row of the noise matrix gains at its look-alike, before it is normalised again."""
        # Without a margin the label's class is not yet learned, and a look-alike would keep it so.
        shares = (self._surplus / (FULL_LEAD - LEAST_LEAD)).clamp(max=1) * (self._margin / FULL_MARGIN).clamp(0, 1)
        # A class that many labels could name in full would become the explanation of every wrong label.
        claimed = torch.zeros_like(shares).index_add_(0, self.classes, shares)
        return MOST_WEIGHT * shares / claimed[self.classes].clamp(min=1)

    def state_dict(self) -> dict[str, Tensor]:
        return {"look_alikes": self.classes, "surplus": self._surplus, "margin": self._margin}
