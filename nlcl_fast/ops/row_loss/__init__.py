"""Losses whose kernels find each row's gradient, its slope, while the row is at hand. So logits are read only once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nlcl_fast.ops.dispatch import (
    Kernel,
    allocate_nothing,
    choose_backend,
    reference_gradients,
    save_arguments,
    saved_arguments,
)
from nlcl_fast.ops.tensors import Reduction, reduce, tracing

_scale_rows = Kernel(__name__, "scale_rows", "Tensor(a!) slopes, Tensor weights", "()", allocate_nothing)


def _allocate(logits: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    """The losses or their mean, and that result's slopes if they are wanted."""
    (rows, classes), (averaged, with_slopes) = logits.shape, others[-2:]
    losses = logits.new_empty(() if averaged else (rows,), dtype=torch.float32)
    return losses, logits.new_empty(rows if with_slopes else 0, classes)


class RowLoss:
    """An op with a loss for each row of its first argument. The options are those of `Op`."""

    def __init__(self, package: str, reference: Callable[..., Tensor], arguments: str) -> None:
        self.reference = reference
        arguments += ", bool averaged, bool with_slopes"
        self.kernel = Kernel(package, reference.__name__, arguments, "(Tensor, Tensor)", _allocate)

    def __call__(self, *args: Any, reduction: Reduction, backend: str) -> Tensor:
        backend, differentiable = choose_backend(args, backend)
        if backend == "reference":
            return reduce(self.reference(*args), reduction)
        # In float16, a mean's slopes would underflow before a loss scale could reach them.
        averaged = reduction == "mean" and args[0].dtype is not torch.float16 and args[0].shape[0] != 0
        if differentiable:
            losses = _Differentiated.apply(*args, self, averaged, backend)
        else:
            losses, _ = self.kernel((*args, averaged, False), backend)
        return losses if averaged else reduce(losses, reduction)


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *call: Any) -> Tensor:
        *args, ctx.op, ctx.averaged, ctx.backend = call
        save_arguments(ctx, args)
        with_slopes = not any(isinstance(arg, Tensor) and arg.requires_grad for arg in args[1:])
        losses, slopes = ctx.op.kernel((*args, ctx.averaged, with_slopes), ctx.backend)
        ctx.slopes = slopes if with_slopes else None
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradient, needed = ctx.slopes, ctx.needs_input_grad
        # Gradients are enabled here only when this one will itself be differentiated.
        if gradient is None or torch.is_grad_enabled():
            reference = (lambda *args: ctx.op.reference(*args).mean()) if ctx.averaged else ctx.op.reference
            return reference_gradients(reference, saved_arguments(ctx), needed, upstream)
        if tracing():
            gradient = (gradient * upstream.unsqueeze(-1)).to(gradient.dtype)
        else:
            ctx.slopes = None  # They become the gradient, so another pass through a retained graph cannot use them.
            _scale_rows((gradient, upstream), ctx.backend)
        return gradient, *[None] * (len(needed) - 1)
