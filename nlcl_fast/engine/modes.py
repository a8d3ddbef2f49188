"""Modes of a model or of PyTorch that are set for a while, and leave no trace."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which every submodule returns to the mode that it had, frozen ones included."""
    modes = [(module, module.training) for module in model.modules()]
    if not any(training for _, training in modes):
        yield
        return
    model.eval()
    try:
        yield
    finally:
        # Through train(), which a module may override, and parents first, since it recurses.
        for module, training in modes:
            if module.training != training:
                module.train(training)


@contextmanager
def learning() -> Iterator[None]:
    """PyTorch's usual modes, whichever the caller is in: float32 by default, and with gradients."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(default)
