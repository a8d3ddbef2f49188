"""Two of a ResNet's convolutions, which cuDNN runs several times as fast when they are recast as pointwise ones."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from nlcl_fast.ops.tensors import channels_last, channels_second

GEOMETRY = (1, 1), (0, 0), (1, 1), 1
"""A pointwise convolution's stride, padding, dilation and groups."""
_STEM = (1, 1), (1, 1), (1, 1), 1


def convolve(inputs: Tensor, weight: Tensor, geometry: tuple[Any, ...]) -> Tensor:
    """`conv2d`. For a shortcut that skips pixels of 64 channels, cuDNN would change the whole input's layout."""
    (down, across), *others = geometry
    if weight.shape[1:] == (64, 1, 1) and (*others,) == GEOMETRY[1:]:
        inputs, geometry = inputs[:, :, ::down, ::across].contiguous(memory_format=torch.channels_last), GEOMETRY
    return torch.conv2d(inputs, weight, None, *geometry)


def is_stem(pictures: Tensor, weight: Tensor, geometry: tuple[Any, ...]) -> bool:
    """Whether it is a 3 × 3 convolution of pictures in half precision, whose few channels do not suit tensor cores."""
    suits = pictures.shape[1] <= 4 and pictures.element_size() == 2 and not pictures.requires_grad
    return suits and weight.shape[2:] == (3, 3) and geometry == _STEM


def stem_inputs(pictures: Tensor) -> Tensor:
    """Each pixel's window, padded to 3 × 4 pixels of four channels, so that a pixel is copied as one word."""
    pixels = pad(channels_last(pictures), (0, 4 - pictures.shape[1], 1, 2, 1, 1)).contiguous().view(torch.int64)
    windows = pixels.squeeze(3).unfold(1, 3, 1).unfold(2, 4, 1).contiguous()
    return channels_second(windows.flatten(3).view(pictures.dtype))


def stem_weight(weight: Tensor) -> Tensor:
    return pad(channels_last(weight), (0, 4 - weight.shape[1], 0, 1)).reshape(len(weight), -1, 1, 1)
