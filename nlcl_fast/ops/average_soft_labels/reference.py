import torch
from torch import Tensor


def average_soft_labels(table: Tensor, index: Tensor, logits: Tensor, momentum: float) -> Tensor:
    safe = index.clamp(0, table.shape[0] - 1)
    present, old = (safe == index)[:, None], table[safe]
    # Added rather than assigned, since padding lands on a sample that another row may name.
    change = torch.where(present, (1 - momentum) * (logits.softmax(1, table.dtype) - old), 0)
    table.index_add_(0, safe, change)
    return (old + change) * present
