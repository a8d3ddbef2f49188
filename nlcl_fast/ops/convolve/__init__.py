import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend, resolve
from nlcl_fast.ops.checks import FLOATS, check, check_count
from nlcl_fast.ops.convolve import fused, reference
from nlcl_fast.ops.dispatch import NO_TRITON, choose_backend, for_layer

_PANEL, _SMALLEST_TILE = 16, 3


def convolve(features: Tensor, weight: Tensor, padding: int = 0, *, backend: Backend = "auto") -> Tensor:
    """PyTorch's convolution of `[pictures, channels, height, width]`, with a stride of 1 and no bias.

    The kernel is Winograd's algorithm. It needs a quarter to a half of the multiplications, and rounds to about 1e-5.

    Args:
        features: They get `padding` zeros on every side.
        weight: `[filters, channels, height, width]`.
    """
    check("features", features, FLOATS, "pictures", "channels", "height", "width")
    check("weight", weight, FLOATS, "filters", features.shape[1], "height", "width")
    check_count("padding", padding)
    sides = [features.shape[axis] + 2 * padding - weight.shape[axis] + 1 for axis in (2, 3)]
    if min(sides) < 1:
        raise ValueError(f"a weight of {list(weight.shape)} does not fit features of {list(features.shape)}")
    if backend == "auto" and min(sides) < _SMALLEST_TILE:
        backend = "reference"
    chosen, differentiable = choose_backend((features, weight), for_layer(backend, features), NO_TRITON)
    if chosen == "reference" or resolve(backend, "cpu", _obstacle(features, weight)) == "reference":
        return reference.convolve(features, weight, padding)
    return (fused.Fused.apply if differentiable else fused.forward)(features, weight, padding)


def _obstacle(features: Tensor, weight: Tensor) -> str | None:
    if features.dtype is not torch.float32 or weight.dtype is not torch.float32 or torch.is_autocast_enabled("cpu"):
        return "any precision but float32"
    if weight.shape[2:] not in ((2, 2), (3, 3)):
        return "filters that are not 2 × 2 or 3 × 3"
    if any(count % _PANEL or not count for count in weight.shape[:2]):
        return f"filters or channels that are not a multiple of {_PANEL}"
    return None
