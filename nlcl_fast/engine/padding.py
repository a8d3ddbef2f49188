"""Keeps the rows that pad a batch out of BatchNorm's statistics, in any model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nlcl_fast.ops.tensors import widen


class RealRowStatistics(TorchFunctionMode):
    """While it is active, BatchNorm trains on the `real` rows alone. That is slower than the library's own kernel."""

    def __init__(self, real: Tensor) -> None:
        super().__init__()
        self._real = real

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.batch_norm and kwargs["training"]:
            func = self._batch_norm
        return func(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        batch: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        axes, places = [0, *range(2, batch.dim())], [1] * (batch.dim() - 2)
        count = self._real.sum() * batch.shape[2:].numel()
        values = widen(batch)
        share = self._real.view(-1, 1, *places).to(values.dtype) / count.clamp(min=1)
        mean = (values * share).sum(axes)
        variance = ((values - mean.view(-1, *places)).square() * share).sum(axes)

        if running_mean is not None and running_var is not None:
            # As in `Engine.forward`, one sample has no batch statistics and uses the running ones.
            several = self._real.sum() > 1
            rate = momentum * several.to(running_mean.dtype)
            with torch.no_grad():
                running_mean.lerp_(mean, rate)
                running_var.lerp_(variance * count / (count - 1).clamp(min=1), rate)
            mean, variance = mean.where(several, running_mean), variance.where(several, running_var)

        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) - mean * scale
        return torch.addcmul(shift.view(-1, *places), values, scale.view(-1, *places)).to(batch.dtype)
