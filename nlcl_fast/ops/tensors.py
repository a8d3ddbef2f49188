"""Small tensor helpers that ops share."""

from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

Reduction = Literal["mean", "sum", "none"]

PADDING = -100
"""The label or index of a row that takes no part, as in PyTorch's losses."""


def tracing() -> bool:
    """Whether calls are being recorded rather than run, so that tensors have no values to read."""
    return torch.compiler.is_compiling() or is_in_torch_dispatch_mode()


def transformed() -> bool:
    """Whether `torch.jit.trace` or `torch.func` is at work. Neither can follow a kernel."""
    return torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()  # type: ignore[attr-defined]


def on_host(tensor: Tensor) -> bool:
    """Whether the tensor's values can be read without waiting for a device."""
    return tensor.is_cpu and not tracing()


def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """A read-only table, copied to the device once: a CUDA graph cannot copy from the host."""
    return (_table if torch.compiler.is_compiling() else _resident_table)(values, device)


def _table(values: tuple[Any, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)


_resident_table = cache(torch.inference_mode(False)(_table))


def widen(tensor: Tensor) -> Tensor:
    """In float32, unless it is float64 already."""
    return tensor if tensor.dtype is torch.float64 else tensor.float()


def unit(rows: Tensor) -> Tensor:
    """Each row at unit length, widened. A row of zeros stays so, and has no gradient."""
    rows = widen(rows)
    squares = rows.square().sum(-1, keepdim=True)
    return rows * (torch.where(squares == 0, 1, squares).rsqrt() * (squares != 0))


def empty_features(like: Tensor, *shape: int) -> Tensor:
    """In the layout that the layers' kernels fill."""
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def channels_last(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1)


def channels_second(features: Tensor) -> Tensor:
    return features.permute(0, 3, 1, 2)


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """`values[..., i, columns[i]]` for each i."""
    return values.gather(-1, columns.expand(values.shape[:-1]).unsqueeze(-1)).squeeze(-1)


def at_labels(values: Tensor, labels: Tensor) -> Tensor:
    """As `pick`, except that a label out of range gives NaN."""
    safe = labels.clamp(0, values.shape[-1] - 1)
    return pick(values, safe) + torch.where(safe == labels, 0, torch.nan)


def check_reduction(reduction: Reduction) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"unknown reduction {reduction!r}; choose mean, sum or none")


def reduce(losses: Tensor, reduction: Reduction, counted: Tensor | None = None) -> Tensor:
    """As PyTorch's losses reduce, except that the mean of no rows is zero.

    With `counted`, the mean is over the rows that it marks. The others' losses must be zero.
    """
    check_reduction(reduction)
    if reduction == "none":
        return losses
    if reduction == "sum" or not losses.shape[0]:
        return losses.sum()
    return losses.mean() if counted is None else losses.sum() / counted.sum().clamp(min=1)
