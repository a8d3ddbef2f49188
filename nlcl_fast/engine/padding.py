"""Keeps the rows that pad a batch out of BatchNorm's statistics, in any model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nlcl_fast import ops
from nlcl_fast.ops.batch_norm.reference import batch_norm as plain_batch_norm


class RealRowStatistics(TorchFunctionMode):
    """While it is active, BatchNorm trains on the `real` rows alone."""

    def __init__(self, real: Tensor) -> None:
        super().__init__()
        self._real = real

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is ops.batch_norm:
            return func(*args, **kwargs | {"real": self._real})
        if func is torch.nn.functional.batch_norm and kwargs["training"]:
            features, running_mean, running_var = args
            state = {"running_mean": running_mean, "running_var": running_var}
            return plain_batch_norm(features, shortcut=None, real=self._real, relu=False, **state, **kwargs)
        return func(*args, **(kwargs or {}))
