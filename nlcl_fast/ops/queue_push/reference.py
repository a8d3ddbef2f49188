import torch
from torch import Tensor

from nlcl_fast.ops.tensors import PADDING


def queue_push(queue: Tensor, queue_labels: Tensor, pushed: Tensor, features: Tensor, labels: Tensor) -> None:
    """Each slot that may be reached finds the last row that lands on it, so that no slot is written twice."""
    length, ranks = queue.shape[0], (labels != PADDING).cumsum(0)
    ahead = torch.arange(min(length, labels.shape[0]), device=queue.device)
    slots, reached = (pushed + ahead) % length, ahead < ranks[-1]
    last_rank = ranks[-1] - (ranks[-1] - 1 - ahead) % length
    rows = torch.searchsorted(ranks, last_rank)
    queue.index_copy_(0, slots, torch.where(reached[:, None], features[rows].to(queue.dtype), queue[slots]))
    queue_labels.index_copy_(0, slots, torch.where(reached, labels[rows], queue_labels[slots]))
    pushed += ranks[-1]
