"""Networks, by name. Each maps normalised samples to logits."""

from collections.abc import Callable
from functools import partial

from torch import nn

from nlcl_fast.models.compact import compact
from nlcl_fast.models.mlp import MLP
from nlcl_fast.models.resnet import resnet
from nlcl_fast.models.seeding import seeded
from nlcl_fast.models.vectors import Shallow, linear

__all__ = ["MLP", "MODELS", "VECTOR_MODELS", "build_model"]

Shape = tuple[int, ...]

_RESNETS = {
    "resnet18": ((2, 2, 2, 2), 64),
    "resnet32": ((5, 5, 5), 16),
    "resnet34": ((3, 4, 6, 3), 64),
}
VECTOR_MODELS: dict[str, Callable[[Shape, int], nn.Module]] = {"linear": linear, "shallow": Shallow, "mlp": MLP}
"""These take pictures too."""
MODELS: dict[str, Callable[[Shape, int], nn.Module]] = {
    "compact": compact,
    **VECTOR_MODELS,
    **{name: partial(resnet, *sizes) for name, sizes in _RESNETS.items()},
    **{f"{name}-ntd": partial(resnet, *sizes, ntd=True) for name, sizes in _RESNETS.items()},
    "preact-resnet18": partial(resnet, *_RESNETS["resnet18"], preact=True),
}


def build_model(name: str, shape: Shape, classes: int, seed: int) -> nn.Module:
    """A new network for samples of `shape`. PyTorch's global random state is left as it was."""
    with seeded(seed):
        return MODELS[name](shape, classes)
