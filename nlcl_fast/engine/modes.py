"""Running a model for its predictions without leaving a trace on it."""

from collections.abc import Iterator
from contextlib import contextmanager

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
