from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from nlcl_fast.branches import can_branch
from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.batch_norm import fused, reference
from nlcl_fast.ops.checks import FLOATS, check, check_updatable
from nlcl_fast.ops.dispatch import choose_backend, for_layer

_WORTH_A_LAUNCH = 2**24


def batch_norm(
    features: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    shortcut: Tensor | None = None,
    relu: bool = False,
    training: bool = False,
    real: Tensor | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    backend: Backend = "auto",
) -> Tensor:
    """PyTorch's BatchNorm of `[pictures, channels, height, width]`, plus any `shortcut`, and then any `relu`.

    `real` is a mask of the pictures that count toward the statistics. If it has fewer than two, the running ones serve.
    """
    state = running_mean, running_var, weight, bias
    # So that a mode, such as the engine's for padded batches, sees the op whole.
    if has_torch_function((features,)) and not torch.compiler.is_compiling():
        options: dict[str, Any] = {"shortcut": shortcut, "relu": relu, "training": training, "real": real}
        options |= {"momentum": momentum, "eps": eps, "backend": backend}
        return handle_torch_function(batch_norm, (features,), features, *state, **options)

    real = real if training else None
    _check(features, state, shortcut, real, training)
    unsuited = weight.dtype is not torch.float32 or (_waits_for_python(features) if real is None else real.is_cpu)
    if backend == "auto" and unsuited:
        backend = "reference"
    args = features, shortcut, weight, bias, running_mean, running_var, real, training, momentum, eps, relu
    chosen, differentiable = choose_backend(args, for_layer(backend, features))
    if chosen == "reference":
        return reference.batch_norm(*args)
    return fused.Fused.apply(chosen, *args) if differentiable else fused.forward(args, chosen)[0]


def _waits_for_python(features: Tensor) -> bool:
    """Outside a CUDA graph, launching Triton's kernels for small features takes longer than running PyTorch's."""
    if not features.is_cuda or features.numel() >= _WORTH_A_LAUNCH or torch.compiler.is_compiling():
        return False
    return not (can_branch() or torch.cuda.is_current_stream_capturing())


def _check(
    features: Tensor, state: tuple[Tensor, ...], shortcut: Tensor | None, real: Tensor | None, training: bool
) -> None:
    check("features", features, FLOATS, "pictures", "channels", "height", "width")
    pictures, channels, *_ = shape = features.shape
    for name, values in zip(("running_mean", "running_var", "weight", "bias"), state, strict=True):
        check(name, values, FLOATS, channels)
        if name.startswith("running"):
            check_updatable(name, values)
    if shortcut is not None:
        check("shortcut", shortcut, (features.dtype,), *shape)
    if real is not None:
        check("real", real, (torch.bool,), pictures)
    if training and features.numel() <= channels:
        raise ValueError(f"training needs more than one value of each channel, not features of {list(shape)}")
