"""Residual networks of basic blocks (He et al., 2016)."""

from torch import Tensor, nn

from nlcl_fast.branches import together
from nlcl_fast.models.layers import Convolution, GlobalMean, Norm, conv_norm

_LARGEST_SMALL_SIDE = 64


class Block(nn.Module):
    """With `ntd`, each branch ends in its own ReLU and none follows the sum."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, eps: float = 1e-5, ntd: bool = False) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_norm(inputs, outputs, 3, stride, eps=eps), Convolution(outputs, outputs))
        self.norm, self._ntd = Norm(outputs, eps), ntd
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else conv_norm(inputs, outputs, 1, stride, relu=ntd, eps=eps)

    def forward(self, features: Tensor) -> Tensor:
        shortcut, body = together(lambda: self.shortcut(features), lambda: self.body(features))
        return self.norm(body) + shortcut if self._ntd else self.norm(body, shortcut)


class PreActivationBlock(nn.Module):
    """BatchNorm and ReLU come before each convolution, and nothing follows the sum."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = Norm(inputs)
        self.body = nn.Sequential(conv_norm(inputs, outputs, 3, stride), Convolution(outputs, outputs))
        self.shortcut = None if stride == 1 and inputs == outputs else Convolution(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        activated = self.activate(features)
        shortcut, body = together(
            lambda: features if self.shortcut is None else self.shortcut(activated), lambda: self.body(activated)
        )
        return body + shortcut


def resnet(
    depths: tuple[int, ...],
    width: int,
    shape: tuple[int, ...],
    classes: int,
    *,
    ntd: bool = False,
    preact: bool = False,
) -> nn.Sequential:
    """Stages of `depths` blocks, doubling from `width` channels. NTD's variant also normalises its logits."""
    channels, eps = shape[0], 1e-6 if ntd else 1e-5
    layers: list[nn.Module]
    if max(shape[1:]) <= _LARGEST_SMALL_SIDE:
        layers = [conv_norm(channels, width, eps=eps)]
    else:
        layers = [conv_norm(channels, width, 7, 2, eps=eps), nn.MaxPool2d(3, 2, 1)]

    inputs = width
    for stage, depth in enumerate(depths):
        for position in range(depth):
            sizes = inputs, width << stage, 2 if stage and not position else 1
            layers.append(PreActivationBlock(*sizes) if preact else Block(*sizes, eps, ntd))
            inputs = width << stage
    if preact:
        layers.append(Norm(inputs))
    layers += [GlobalMean(), nn.Linear(inputs, classes, bias=not ntd)]
    network = nn.Sequential(*layers, *[nn.BatchNorm1d(classes, eps)] * ntd)
    if ntd:
        _start_as_he_does(network)
    return network


def _start_as_he_does(network: nn.Module) -> None:
    """PyTorch's own weights are much smaller, which under BatchNorm acts as a much higher rate for NTD's SGD."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
