import torch
from torch import Tensor

from nlcl_fast.ops.tensors import widen


def batch_norm(
    features: Tensor,
    shortcut: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    real: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    relu: bool,
) -> Tensor:
    """It takes any features that PyTorch's BatchNorm does."""
    if real is None:
        out = torch.nn.functional.batch_norm(features, running_mean, running_var, weight, bias, training, momentum, eps)
    else:
        mean, variance = _real_statistics(widen(features), real, running_mean, running_var, momentum)
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) - mean * scale
        out = torch.addcmul(shift, widen(features).movedim(1, -1), scale).movedim(-1, 1).to(features.dtype)
    if shortcut is not None:
        out = out + shortcut
    return out.relu_() if relu else out


def _real_statistics(
    features: Tensor, real: Tensor, running_mean: Tensor | None, running_var: Tensor | None, momentum: float
) -> tuple[Tensor, Tensor]:
    axes, places = [0, *range(2, features.dim())], [1] * (features.dim() - 2)
    count = real.sum() * features.shape[2:].numel()
    share = real.view(-1, 1, *places).to(features.dtype) / count.clamp(min=1)
    mean = (features * share).sum(axes)
    variance = ((features - mean.view(-1, *places)).square() * share).sum(axes)
    if running_mean is None or running_var is None:
        return mean, variance

    several = real.sum() > 1
    if momentum:
        rate = momentum * several.to(running_mean.dtype)
        running_mean.lerp_(mean.detach(), rate)
        running_var.lerp_(variance.detach() * count / (count - 1).clamp(min=1), rate)
    return mean.where(several, running_mean), variance.where(several, running_var)
