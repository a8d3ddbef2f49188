"""Takes a convolution's work on its weights off the path that the next layer waits for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nlcl_fast.engine import pointwise


class WeightsAside(TorchFunctionMode):
    """While it is active, convolutions cast their weights on the `side` stream, and later find their gradients there.

    Autograd runs each function's backward on the stream of its forward, and joins the streams at the end.
    """

    def __init__(self, side: torch.cuda.Stream) -> None:
        super().__init__()
        self._side = side

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        torch.cuda.current_stream().wait_stream(self._side)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and _is_plain(*args):
            func = self._convolve
        return func(*args, **(kwargs or {}))

    def _convolve(self, inputs: Tensor, weight: Tensor, _bias: None, *geometry: Any) -> Tensor:
        main = torch.cuda.current_stream()
        if torch.is_autocast_enabled(inputs.device.type):
            inputs = inputs.to(torch.get_autocast_dtype(inputs.device.type))
        stem = pointwise.is_stem(inputs, weight, geometry)
        with torch.cuda.stream(self._side):
            weight = (pointwise.stem_weight(weight) if stem else weight).to(inputs.dtype)
        if stem:
            inputs, geometry = pointwise.stem_inputs(inputs), pointwise.GEOMETRY
        main.wait_stream(self._side)
        weight.record_stream(main)
        if not (torch.is_grad_enabled() and weight.requires_grad):
            return pointwise.convolve(inputs, weight, geometry)

        inputs.record_stream(self._side)
        call = _Call(inputs, weight, geometry, pointwise.convolve(inputs.detach(), weight.detach(), geometry))
        with torch.cuda.stream(self._side):
            relay = _Gradient.apply(call, weight, None)
        return _Gradient.apply(call, inputs, relay)


def _is_plain(inputs: Any = None, weight: Any = None, bias: Any = None, *geometry: Any) -> bool:
    """Whether the call is that of an `nn.Conv2d` without a bias, on a batch, with its padding in numbers."""
    layer = isinstance(weight, nn.Parameter) and bias is None and [*map(type, geometry)] == [tuple, tuple, tuple, int]
    return layer and inputs.dim() == 4


class _Call(NamedTuple):
    inputs: Tensor
    weight: Tensor
    geometry: tuple[Any, ...]
    out: Tensor


class _Gradient(torch.autograd.Function):
    """A convolution's result, which gives one `wanted` argument its gradient and hands the upstream one to `relay`."""

    @staticmethod
    def forward(ctx: Any, call: _Call, wanted: Tensor, _relay: Tensor | None) -> Tensor:
        ctx.save_for_backward(call.inputs, call.weight)
        ctx.position, ctx.geometry = int(wanted is call.weight), call.geometry
        return call.out.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Once nothing else holds it, autograd would add to it in place, while the side stream may still be reading.
        ctx.held = upstream.detach()
        (*steps, groups), (_, wanted, relayed) = ctx.geometry, ctx.needs_input_grad
        mask = [wanted and position == ctx.position for position in range(3)]
        gradients = torch.ops.aten.convolution_backward(
            upstream, *ctx.saved_tensors, None, *steps, False, (0, 0), groups, mask
        )
        return None, gradients[ctx.position], upstream if relayed else None
