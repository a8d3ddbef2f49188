import torch
from torch import Tensor
from torch.overrides import has_torch_function

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.batch_norm import fused, reference
from nlcl_fast.ops.checks import FLOATS, check
from nlcl_fast.ops.dispatch import NO_TRITON, choose_backend, for_layer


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
    momentum: float = 0.1,
    eps: float = 1e-5,
    backend: Backend = "auto",
) -> Tensor:
    """PyTorch's BatchNorm of `[pictures, channels, height, width]`, plus any `shortcut`, and then any `relu`."""
    check("features", features, FLOATS, "pictures", "channels", "height", "width")
    if shortcut is not None:
        check("shortcut", shortcut, (features.dtype,), *features.shape)
    if training and features.numel() <= features.shape[1]:
        raise ValueError(f"training needs more than one value of each channel, not features of {list(features.shape)}")
    # The kernel takes float32 parameters, and a mode such as the engine's for padded batches must see PyTorch's call.
    if backend == "auto" and (weight.dtype is not torch.float32 or has_torch_function((features,))):
        backend = "reference"
    args = features, shortcut, weight, bias, running_mean, running_var, training, momentum, eps, relu
    chosen, differentiable = choose_backend(args, for_layer(backend, features), NO_TRITON)
    if chosen == "reference":
        return reference.batch_norm(*args)
    return fused.Fused.apply(*args) if differentiable else fused.forward(*args)[0]
