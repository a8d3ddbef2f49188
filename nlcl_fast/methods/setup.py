"""What a learner is given before its stream starts."""

from typing import Literal, NamedTuple

from torch import Tensor, nn

from nlcl_fast.engine import Engine
from nlcl_fast.methods.views import Views

Privilege = Literal["task boundaries", "a whole task", "clean labels", "trusted labels", "noise rate", "noise type"]
"""What a method gets beyond the stream. docs/rivals.md says how each reaches it."""


class Setup(NamedTuple):
    engine: Engine
    model: nn.Module
    views: Views
    classes: int
    """The model's outputs."""
    known: int
    """How many of them stand for a class so far."""
    capacity: int | None
    """None is no limit."""
    pretrained: bool = False
    trusted: tuple[Tensor, Tensor] | None = None
    """Samples and their right labels, for a method with that privilege."""
    blank: bool = True
    """Whether the model is a new one of ours, whose weights a method may set as it likes."""
