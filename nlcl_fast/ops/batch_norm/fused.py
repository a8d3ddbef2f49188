"""Joins the two kernels into one differentiable function."""

from typing import Any

import torch
from torch import Tensor

from nlcl_fast.ops.batch_norm import reference
from nlcl_fast.ops.dispatch import Kernel, reference_gradients
from nlcl_fast.ops.tensors import empty_features


def _allocate(features: Tensor, _shortcut: Tensor | None, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    """The output, and the means and variances that it was normalised by."""
    return empty_features(features, *features.shape), weight.new_empty(2, weight.shape[0])


def _allocate_gradients(
    features: Tensor, _activated: Tensor | None, weight: Tensor, *others: Any
) -> tuple[Tensor, ...]:
    """Of the features and the shortcut, if the last two arguments ask for them, and of the weight and the bias."""
    large = [empty_features(features, *features.shape if wanted else (0, 0, 0, 0)) for wanted in others[-2:]]
    return *large, weight.new_empty(weight.shape), weight.new_empty(weight.shape)


forward = Kernel(
    "nlcl_fast.ops.batch_norm",
    "batch_norm",
    "Tensor features, Tensor? shortcut, Tensor weight, Tensor bias, Tensor(a!) running_mean, Tensor(b!) running_var, "
    "Tensor? real, bool training, float momentum, float eps, bool relu",
    "(Tensor, Tensor)",
    _allocate,
)
_backward = Kernel(
    "nlcl_fast.ops.batch_norm",
    "batch_norm_backward",
    "Tensor features, Tensor? activated, Tensor weight, Tensor bias, Tensor statistics, Tensor? real, bool training, "
    "float eps, bool relu, Tensor upstream, bool for_features, bool for_shortcut",
    "(Tensor, Tensor, Tensor, Tensor)",
    _allocate_gradients,
)


class Fused(torch.autograd.Function):
    """Takes the backend, and the reference's arguments."""

    @staticmethod
    def forward(ctx: Any, backend: str, *args: Any) -> Tensor:
        out, statistics = forward(args, backend)
        ctx.backend, ctx.options = backend, args[7:]
        shortcut, real, relu = args[1], args[6], args[-1]
        # Without a shortcut, working out again what the ReLU passed is quicker than reading it.
        ctx.save_for_backward(*args[:4], real, statistics, out if relu and shortcut is not None else None)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        features, shortcut, weight, bias, real, statistics, activated = ctx.saved_tensors
        (training, _, eps, relu), needed = ctx.options, ctx.needs_input_grad[1:]
        # Gradients are enabled here only when this one will itself be differentiated.
        if torch.is_grad_enabled():
            running = (None, None) if training and real is None else statistics
            args = features, shortcut, weight, bias, *running, real, training, 0.0, eps, relu
            return None, *reference_gradients(reference.batch_norm, args, needed, upstream)
        saved = features, activated, weight, bias, statistics, real, training, eps, relu
        *large, to_weight, to_bias = _backward((*saved, upstream, *needed[:2]), ctx.backend)
        to_inputs = [gradient if need else None for gradient, need in zip(large, needed, strict=False)]
        return None, *to_inputs, to_weight, to_bias, *[None] * (len(needed) - 4)
