"""Lends the kernel of `ops.convolve` to any network on a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nlcl_fast import ops
from nlcl_fast.models.layers import Convolution
from nlcl_fast.ops.convolve import PANEL, kernel_gains

# With fewer, PyTorch ends before the calls are intercepted, or before a weight is copied with its channels last.
_FEWEST_VALUES, _FEWEST_PLACES = 40_000, 500


def quicker_convolutions(model: nn.Module, inputs: Tensor) -> AbstractContextManager[object]:
    """A context for running this model. It slows every other call a little, so only those that may gain get one."""
    suited = inputs.is_cpu and inputs.numel() >= _FEWEST_VALUES and not torch.is_autocast_enabled("cpu")
    compiled = hasattr(model, "_orig_mod")
    return _Rerouted() if suited and not compiled and any(map(_may_gain, model.modules())) else nullcontext()


def _may_gain(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d) or (isinstance(layer, Convolution) and _has_channels_last(layer.weight)):
        return False
    return layer.kernel_size in ((2, 2), (3, 3)) and layer.groups == 1 and layer.in_channels >= PANEL


def _has_channels_last(tensor: Tensor) -> bool:
    return tensor.stride(1) == 1


class _Rerouted(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and not torch.compiler.is_compiling():
            match args:
                # With a stride, the kernel saves too little to pay for a change of layout.
                case inputs, weight, bias, (1, 1), (down, across), (1, 1), 1:
                    if down == across and _gains(inputs, weight, down):
                        return _convolve(inputs, weight, bias, down)
        return func(*args, **(kwargs or {}))


def _gains(inputs: Tensor, weight: Tensor, padding: int) -> bool:
    if {type(inputs), type(weight)} - {Tensor, nn.Parameter} or inputs.shape[1:-2] != weight.shape[1:-2]:
        return False
    return inputs.numel() >= _FEWEST_PLACES * inputs.shape[1] and kernel_gains(inputs, weight, padding)


def _convolve(inputs: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """The result has PyTorch's layout, since the model may call view()."""
    out = ops.convolve(inputs.contiguous(memory_format=torch.channels_last), weight, padding)
    out = out if _has_channels_last(inputs) or _has_channels_last(weight) else out.contiguous()
    return out if bias is None else out.add_(bias[:, None, None])
