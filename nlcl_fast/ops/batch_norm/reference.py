import torch
from torch import Tensor


def batch_norm(
    features: Tensor,
    shortcut: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    relu: bool,
) -> Tensor:
    out = torch.nn.functional.batch_norm(features, running_mean, running_var, weight, bias, training, momentum, eps)
    if shortcut is not None:
        out = out + shortcut
    return out.relu_() if relu else out
