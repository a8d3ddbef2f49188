import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import FLOATS, check, check_count
from nlcl_fast.ops.convolve import fused, reference
from nlcl_fast.ops.dispatch import NO_TRITON, choose_backend, for_layer

PANEL = 16
_FILLS_A_TILE = 3
_SHAPES_AND_STRIDES = {((2, 2), 1), ((3, 3), 1), ((3, 3), 2)}


def convolve(
    features: Tensor, weight: Tensor, padding: int = 0, stride: int = 1, *, backend: Backend = "auto"
) -> Tensor:
    """PyTorch's convolution of `[pictures, channels, height, width]`, without a bias.

    The kernel is Winograd's algorithm, which saves up to three quarters of the multiplications.
    """
    check("features", features, FLOATS, "pictures", "channels", "height", "width")
    check("weight", weight, FLOATS, "filters", features.shape[1], "height", "width")
    check_count("padding", padding)
    check_count("stride", stride, 1)
    args = features, weight, padding, stride
    if (side := _shorter_side(*args)) < 1:
        raise ValueError(f"a weight of {list(weight.shape)} does not fit features of {list(features.shape)}")
    backend = "reference" if backend == "auto" and side < _FILLS_A_TILE else for_layer(backend, features)
    chosen, differentiable = choose_backend(args, backend, NO_TRITON, _obstacle(features, weight, stride))
    if chosen == "reference":
        return reference.convolve(*args)
    return fused.Fused.apply(*args) if differentiable else fused.forward(args, chosen)


def kernel_gains(features: Tensor, weight: Tensor, padding: int) -> bool:
    """Whether `convolve` would choose it without a stride, if the features had their channels last."""
    chosen, _ = choose_backend((features, weight), "auto", NO_TRITON, _obstacle(features, weight, 1))
    return chosen != "reference" and _shorter_side(features, weight, padding, 1) >= _FILLS_A_TILE


def _shorter_side(features: Tensor, weight: Tensor, *geometry: int) -> int:
    return min([fused.outputs_along(features.shape[axis], weight.shape[axis], *geometry) for axis in (2, 3)])


def _obstacle(features: Tensor, weight: Tensor, stride: int) -> str | None:
    filters, channels, *shape = weight.shape
    if features.dtype is not torch.float32 or weight.dtype is not torch.float32 or torch.is_autocast_enabled("cpu"):
        return "any precision but float32"
    if (tuple(shape), stride) not in _SHAPES_AND_STRIDES:
        return f"filters of {shape[0]} × {shape[1]} with a stride of {stride}"
    if filters % PANEL or channels % PANEL or not filters * channels:
        return f"filters or channels that are not a multiple of {PANEL}"
    return None
