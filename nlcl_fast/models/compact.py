"""The default network on a CPU."""

from torch import nn

from nlcl_fast.models.layers import GlobalMean, MaxPool, Norm, convolution
from nlcl_fast.models.resnet import Block

_WIDTHS = (32, 64, 128)
_SMALLEST_POOLED_SIDE = 6


def compact(shape: tuple[int, ...], classes: int) -> nn.Sequential:
    """Three convolutions, each followed by max-pooling while the picture is large enough, and one residual block.

    In one pass, max-pooling learns far better than strided convolutions. Pooling ahead of BatchNorm and ReLU leaves
    them a quarter of the work.
    """
    layers: list[nn.Module] = []
    channels, side = shape[0], min(shape[1:])
    for width in _WIDTHS:
        layers.append(convolution(channels, width))
        if side >= _SMALLEST_POOLED_SIDE:
            layers.append(MaxPool())
            side //= 2
        layers.append(Norm(width))
        channels = width
    return nn.Sequential(*layers, Block(channels, channels), GlobalMean(), nn.Linear(channels, classes))
