"""CNLL's separation: NLOCL's two buffers, split by the Jensen-Shannon divergence from the label."""

import math

import torch
from torch import Tensor

from nlcl_fast.ops.tensors import pick
from nlcl_fast.samplers.nlocl import NLOCLSampler, Picks


def label_divergence(logits: Tensor, labels: Tensor) -> Tensor:
    """Between each one-hot label and the prediction, which is confined to the labels that are present."""
    present = torch.zeros_like(logits[0], dtype=torch.bool).index_fill_(0, labels, True)
    given = pick(logits.float().masked_fill(~present, -torch.inf).softmax(1), labels)
    # Against a one-hot vector, it depends on the label's probability alone.
    return (torch.xlogy(given, given) - torch.xlogy(1 + given, 1 + given)) / 2 + math.log(2)


class CNLLSampler(NLOCLSampler):
    """As `NLOCLSampler`, by CNLL's score. The clean part takes the lowest scores, whatever their classes."""

    _picks: Picks = "lowest"

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return label_divergence(logits, labels)
