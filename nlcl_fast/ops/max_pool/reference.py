import torch
from torch import Tensor


def max_pool(features: Tensor) -> Tensor:
    return torch.nn.functional.max_pool2d(features, 2)
