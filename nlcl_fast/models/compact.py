"""The default network on a CPU."""

from torch import Tensor, nn

from nlcl_fast.models.layers import Convolution, GlobalMean, MaxPool, Norm, conv_norm

_WIDTHS, _LEAN_WIDTHS, _FEATURES = (32, 64, 128), (32, 128, 128), 384
_SMALLEST_POOLED_SIDE, _SMALLEST_LEAN_SIDE = 6, 24


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body, self.norm = Convolution(channels, channels), Norm(channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.body(features), features)


def _size_and_padding(side: int, first: bool, lean: bool) -> tuple[int, int]:
    """Ahead of pooling, 2 × 2 learns as well as 3 × 3. It is padded only where pooling would drop a line."""
    if not lean:
        return 3, 1
    return (3, 0) if first else (2, 1 - side % 2)


def compact(shape: tuple[int, ...], classes: int) -> nn.Sequential:
    """Three convolutions with max-pooling while the picture is large enough, a residual one, and a pointwise one.

    In one pass, max-pooling learns far better than strided convolutions. Pooling ahead of BatchNorm and ReLU leaves
    them a quarter of the work.
    """
    layers: list[nn.Module] = []
    channels, side = shape[0], min(shape[1:])
    lean = side >= _SMALLEST_LEAN_SIDE
    for width in _LEAN_WIDTHS if lean else _WIDTHS:
        first = not layers
        size, padding = _size_and_padding(side, first, lean)
        layers.append(Convolution(channels, width, size, padding=padding))
        channels, side = width, side + 2 * padding - size + 1
        if side >= _SMALLEST_POOLED_SIDE:
            layers.append(MaxPool())
            side //= 2
        # The first only standardises, so no gradient need reach it once its convolution is fixed.
        layers.append(Norm(width, relu=not first).requires_grad_(not first))
    body = *layers, _Residual(channels), conv_norm(channels, _FEATURES, 1)
    return nn.Sequential(*body, GlobalMean(), nn.Linear(_FEATURES, classes))
