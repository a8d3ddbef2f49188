import torch
from torch import Tensor


def convolve(features: Tensor, weight: Tensor, padding: int, stride: int) -> Tensor:
    """The same call as `nn.Conv2d` makes, which is what the engine looks out for on a GPU."""
    return torch.conv2d(features, weight, None, (stride, stride), (padding, padding), (1, 1), 1)
