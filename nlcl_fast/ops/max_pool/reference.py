import torch
from torch import Tensor

from nlcl_fast.ops.tensors import channels_last, channels_second


def max_pool(features: Tensor) -> Tensor:
    """Channels come last, in and out."""
    return channels_last(torch.nn.functional.max_pool2d(channels_second(features), 2))
