"""Wrong labels that are not spread evenly: for each label, the one class that it is often given to by mistake."""

import torch
from torch import Tensor

from nlcl_fast.ops.tensors import pick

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
        self._surplus, self._margin, self.weights = torch.zeros(3, outputs, dtype=torch.float32, device=device)
        """`weights` is what each label's row of the noise matrix gains at its look-alike, as of the last `observe`."""

    def observe(self, labels: Tensor, probabilities: Tensor) -> None:
        others, tried = probabilities.scatter(1, labels[:, None], 0), self.classes[labels]
        own, alike = pick(probabilities, labels), pick(others, tried)
        # Only labels that have come, and so have a margin: the teacher puts every wrong sample in one of those.
        seen = (self._margin != 0).sum()
        leads, rate = alike - others.sum(1) / (seen - 1).clamp(min=1), 1 / max(SAMPLES, len(labels))
        self._surplus.index_add_(0, labels, leads - LEAST_LEAD - self._surplus[labels], alpha=rate).clamp_(min=0)
        self._margin.index_add_(0, labels, own - alike - self._margin[labels], alpha=rate)

        # A class with no surplus left gives way to the likeliest other class of the label's last arrival.
        order = torch.arange(len(labels), device=labels.device)
        last = torch.zeros_like(self.classes).scatter_reduce_(0, labels, order, "amax")[labels]
        self.classes[labels] = tried.where(self._surplus[labels] > 0, others.argmax(1)[last])
        self._weigh()

    def _weigh(self) -> None:
        # Without a margin the label's class is not yet learned, and a look-alike would keep it so.
        shares = (self._surplus / (FULL_LEAD - LEAST_LEAD)).clamp(max=1) * (self._margin / FULL_MARGIN).clamp(0, 1)
        # A class that many labels could name in full would become the explanation of every wrong label.
        claimed = torch.zeros_like(shares).index_add_(0, self.classes, shares)
        torch.div(MOST_WEIGHT * shares, claimed[self.classes].clamp(min=1), out=self.weights)

    def state_dict(self) -> dict[str, Tensor]:
        return {"look_alikes": self.classes, "surplus": self._surplus, "margin": self._margin}
