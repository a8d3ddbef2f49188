"""What a user's own classifier must be."""

import torch
from torch import nn

from nlcl_fast.errors import InputError


def check_trainable(module: nn.Module) -> None:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not trained:
        raise InputError("the model has no parameter to train; to classify its outputs, give frozen=True")
    if isinstance(module, torch.jit.ScriptModule) or any(map(nn.parameter.is_lazy, trained)):
        raise InputError("the model must be a plain torch.nn.Module: not scripted, and if it is lazy, already run once")
    if other := next((parameter.dtype for parameter in trained if parameter.dtype is not torch.float32), None):
        raise InputError(f"the model's parameters must be float32, not {other}; `precision` chooses the arithmetic")
