"""Joins the two contrast kernels into one differentiable function. Neither stores anything of anchors × candidates."""

from typing import Any

import torch
from torch import Tensor

from nlcl_fast.ops.contrast import reference
from nlcl_fast.ops.dispatch import Kernel, reference_gradients
from nlcl_fast.ops.tensors import Reduction, reduce, unit

_ANCHORS, _KEYS = 0, 3


def _allocate(anchors: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """Statistics, slopes if the last argument asks for them, the mean loss, and what its sum was divided by.

    An anchor's statistics are its loss, its log-sum-exp, and 1 / its positives. One that takes no part has 0, infinity
    and 0. Its slope is the gradient of its own loss, which costs one more product while a tile is at hand.
    """
    rows, width = anchors.shape
    statistics = anchors.new_empty(3, rows, dtype=torch.float32)
    slopes = statistics.new_empty(rows if others[-1] else 0, width)
    return statistics, slopes, statistics.new_empty(()), statistics.new_empty(())


def _allocate_gradient(anchors: Tensor, _labels: Tensor | None, candidates: Tensor | None, *_: Any) -> Tensor:
    """The gradient of the candidates, or of the anchors where they are their own candidates."""
    source = anchors if candidates is None else candidates
    return source.new_empty(source.shape)


_SIDES = "Tensor anchors, Tensor? labels, Tensor? candidates"
_forward = Kernel(
    "nlcl_fast.ops.contrast",
    "contrast",
    f"{_SIDES}, Tensor? keys, float temperature, bool with_slopes",
    "(Tensor, Tensor, Tensor, Tensor)",
    _allocate,
)
_backward = Kernel(
    "nlcl_fast.ops.contrast",
    "contrast_backward",
    f"{_SIDES}, float temperature, Tensor statistics, Tensor upstream",
    "Tensor",
    _allocate_gradient,
)


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchors: Tensor,
        labels: Tensor | None,
        candidates: Tensor | None,
        keys: Tensor | None,
        temperature: float,
        reduction: Reduction,
        backend: str,
        with_slopes: bool,
    ) -> Tensor:
        args = anchors, labels, candidates, keys, temperature, with_slopes
        statistics, slopes, mean, ctx.counted = _forward(args, backend)
        # Slopes need none of the saved inputs, so a queue or prototypes may move on before the backward pass.
        ctx.save_for_backward(anchors, labels, candidates, keys)
        ctx.statistics, ctx.slopes, ctx.with_slopes = statistics, slopes, with_slopes
        ctx.temperature, ctx.reduction, ctx.backend = temperature, reduction, backend
        return mean if reduction == "mean" else reduce(statistics[0].clone(), reduction)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad
        # Gradients are enabled here only when this one will itself be differentiated.
        if torch.is_grad_enabled():
            args = *ctx.saved_tensors, ctx.temperature, ctx.reduction
            return reference_gradients(reference.contrast, args, needed, upstream)
        weights = upstream / ctx.counted if ctx.reduction == "mean" else upstream
        return tuple(_gradient(ctx, position, weights) if need else None for position, need in enumerate(needed))


def _gradient(ctx: Any, position: int, weights: Tensor) -> Tensor | None:
    """`weights` has one for each anchor, or one for all."""
    if position == _ANCHORS and ctx.with_slopes:
        return ctx.slopes * (weights[:, None] if weights.dim() else weights)
    weights = weights.expand(ctx.statistics.shape[1])
    anchors, labels, candidates, keys = ctx.saved_tensors
    if position == _KEYS:
        # A key's probability is exp(-loss).
        pull = unit(anchors) * (weights * (-ctx.statistics[0]).expm1() / ctx.temperature)[:, None]
        return reference_gradients(unit, [keys], [True], pull)[0]
    return _backward((anchors, labels, candidates, ctx.temperature, ctx.statistics, weights), ctx.backend)
