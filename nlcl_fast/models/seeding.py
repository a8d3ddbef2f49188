from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Layers made inside get their weights from `seed`. PyTorch's global random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def reinitialise(model: nn.Module, seed: int) -> None:
    """Draw new weights for the trained layers of a model that is on the CPU."""
    with seeded(seed):
        for layer in model.modules():
            if hasattr(layer, "reset_parameters") and any(p.requires_grad for p in layer.parameters(recurse=False)):
                layer.reset_parameters()  # type: ignore[operator]
