"""Joins the two kernels into one differentiable function. They take channels last, and callers give them second."""

from typing import Any

import torch
from torch import Tensor

from nlcl_fast.ops.convolve import reference
from nlcl_fast.ops.dispatch import Kernel, reference_gradients
from nlcl_fast.ops.tensors import channels_last, channels_second


def outputs_along(side: int, size: int, padding: int, stride: int) -> int:
    return (side + 2 * padding - size) // stride + 1


def _allocate(features: Tensor, weight: Tensor, *geometry: int) -> Tensor:
    sides = [outputs_along(features.shape[axis], weight.shape[axis], *geometry) for axis in (1, 2)]
    return features.new_empty(features.shape[0], *sides, weight.shape[0])


def _allocate_gradients(features: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """Of the features and the weight, if the last two arguments ask for them."""
    pairs = zip((features, weight), others[-2:], strict=True)
    return tuple(tensor.new_empty(tensor.shape if wanted else (0, 0, 0, 0)) for tensor, wanted in pairs)


_ARGUMENTS = "Tensor features, Tensor weight, int padding, int stride"
_forward = Kernel("nlcl_fast.ops.convolve", "convolve", _ARGUMENTS, "Tensor", _allocate)
_backward = Kernel(
    "nlcl_fast.ops.convolve",
    "convolve_backward",
    f"{_ARGUMENTS}, Tensor upstream, bool for_features, bool for_weight",
    "(Tensor, Tensor)",
    _allocate_gradients,
)


def forward(features: Tensor, weight: Tensor, *geometry: int) -> Tensor:
    return channels_second(_forward((channels_last(features), channels_last(weight), *geometry), "cpp"))


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, *geometry: int) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.geometry = geometry
        return forward(features, weight, *geometry).detach()  # A view could not be changed in place later.

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        # Gradients are enabled here only when this one will itself be differentiated.
        if torch.is_grad_enabled():
            return reference_gradients(reference.convolve, (*saved, *ctx.geometry), needed, upstream)
        gradients = _backward((*map(channels_last, saved), *ctx.geometry, channels_last(upstream), *needed[:2]), "cpp")
        return tuple(channels_second(gradients[position]) if need else None for position, need in enumerate(needed))
