"""Layers that the convolutional networks share."""

from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.ops.tensors import channels_last


class Norm(nn.BatchNorm2d):
    """BatchNorm, the sum with any shortcut, and ReLU, as one op."""

    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def __init__(self, channels: int, eps: float = 1e-5, relu: bool = True) -> None:
        super().__init__(channels, eps)
        self.relu = relu

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        state = self.running_mean, self.running_var, self.weight, self.bias
        return ops.batch_norm(
            features,
            *state,
            shortcut=shortcut,
            relu=self.relu,
            training=self.training,
            momentum=self.momentum,
            eps=self.eps,
        )


class Convolution(nn.Conv2d):
    """It has no bias. Unless `padding` is given, an odd size keeps the picture's sides, but for the stride."""

    padding: tuple[int, int]

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, padding: int | None = None) -> None:
        super().__init__(inputs, outputs, size, stride, (size - 1) // 2 if padding is None else padding, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return ops.convolve(features, self.weight, self.padding[0], self.stride[0])


def conv_norm(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, *, relu: bool = True, eps: float = 1e-5
) -> nn.Sequential:
    return nn.Sequential(Convolution(inputs, outputs, size, stride), Norm(outputs, eps, relu))


class MaxPool(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return ops.max_pool(features)


class GlobalMean(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        # So the gradient comes back channels-last. Any other layout would slow each layer that it passes.
        return channels_last(features).mean((1, 2))


def pools(model: nn.Module) -> bool:
    """Whether it is one of our networks that takes pictures of any size."""
    return any(isinstance(layer, GlobalMean) for layer in model.children())
