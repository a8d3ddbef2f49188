"""Layers that the convolutional networks share."""

from torch import Tensor, nn

from nlcl_fast import ops


def conv_norm(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, *, relu: bool = True, eps: float = 1e-5
) -> nn.Sequential:
    layers = [nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False), nn.BatchNorm2d(outputs, eps)]
    return nn.Sequential(*layers, *[nn.ReLU(inplace=True)] * relu)


class MaxPool(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return ops.max_pool(features)


class GlobalMean(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        # So the gradient comes back channels-last. Any other layout would slow each layer that it passes.
        return features.permute(0, 2, 3, 1).mean((1, 2))


def pools(model: nn.Module) -> bool:
    """Whether it is one of our networks that takes pictures of any size."""
    return any(isinstance(layer, GlobalMean) for layer in model.children())
