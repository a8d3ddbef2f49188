import torch
from torch import Tensor

from nlcl_fast.ops.tensors import widen


def soft_label_loss(logits: Tensor, targets: Tensor) -> Tensor:
    log_probabilities = widen(logits).log_softmax(1)
    masked = (targets == 0) & log_probabilities.isneginf()
    return -(targets * torch.where(masked, 0, log_probabilities)).sum(1)
