"""Joins the two kernels into one differentiable function."""

from typing import Any

import torch
from torch import Tensor

from nlcl_fast.ops.convolve import reference
from nlcl_fast.ops.dispatch import Kernel, reference_gradients
from nlcl_fast.ops.tensors import empty_features


def outputs_along(side: int, size: int, padding: int, stride: int) -> int:
    return (side + 2 * padding - size) // stride + 1


def _allocate(features: Tensor, weight: Tensor, *geometry: int) -> Tensor:
    sides = [outputs_along(features.shape[axis], weight.shape[axis], *geometry) for axis in (2, 3)]
    return empty_features(features, features.shape[0], weight.shape[0], *sides)


def _allocate_gradients(features: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """Of the features and the weight, if the last two arguments ask for them."""
    pairs = zip((features, weight), others[-2:], strict=True)
    return tuple(empty_features(tensor, *tensor.shape if wanted else (0, 0, 0, 0)) for tensor, wanted in pairs)


_ARGUMENTS = "Tensor features, Tensor weight, int padding, int stride"
forward = Kernel("nlcl_fast.ops.convolve", "convolve", _ARGUMENTS, "Tensor", _allocate)
_backward = Kernel(
    "nlcl_fast.ops.convolve",
    "convolve_backward",
    f"{_ARGUMENTS}, Tensor upstream, bool for_features, bool for_weight",
    "(Tensor, Tensor)",
    _allocate_gradients,
)


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, *geometry: int) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.geometry = geometry
        return forward((features, weight, *geometry), "cpp")

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        # Gradients are enabled here only when this one will itself be differentiated.
        if torch.is_grad_enabled():
            return reference_gradients(reference.convolve, (*saved, *ctx.geometry), needed, upstream)
        gradients = _backward((*saved, *ctx.geometry, upstream, *needed[:2]), "cpp")
        return tuple(gradients[position] if need else None for position, need in enumerate(needed))
