import torch
from torch import Tensor


def max_pool(features: Tensor) -> Tensor:
    """Channels come last, in and out."""
    return torch.nn.functional.max_pool2d(features.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
