"""The kinds of view that a method can ask for."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from nlcl_fast.data.form import Form
from nlcl_fast.engine import Engine


class Views(ABC):
    """`weak` and `strong` give samples as they are stored, which can be joined before `inputs` converts them."""

    normaliser: nn.Module
    """`inputs` in plain PyTorch, for a predictor that must run without this library."""
    mirrors = False
    """Whether a mirrored sample is of the same class."""
    photographic = False

    def __init__(self, form: Form, engine: Engine) -> None:
        self.form, self._device, self._generator = form, engine.device, engine.generator

    def observe(self, samples: Tensor, first: bool) -> None:  # noqa: B027
        """Take note of arrivals."""

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    @abstractmethod
    def inputs(self, samples: Tensor, mix: Tensor | None = None) -> Tensor:
        """Unaugmented, and blended if there is a table from `ops.mixup`."""

    @abstractmethod
    def weak(self, samples: Tensor, index: Tensor) -> Tensor: ...

    @abstractmethod
    def strong(self, samples: Tensor, index: Tensor) -> Tensor: ...

    @abstractmethod
    def jittered_inputs(self, samples: Tensor, index: Tensor, strength: float, warp: float = 0) -> Tensor:
        """`warp` adds slant and stretch to a picture's changes."""

    @abstractmethod
    def cutmix(self, samples: Tensor, labels: Tensor, classes: int, chance: float) -> tuple[Tensor, Tensor]:
        """Inputs and their soft targets."""

    def contrasted_inputs(self, samples: Tensor, index: Tensor) -> Tensor:
        """Changed enough that matching two of them teaches something without labels."""
        return self.jittered_inputs(samples, index, 1)

    def cropped_inputs(self, samples: Tensor, resized: bool) -> Tensor:
        """`[views, samples, ...]`: the corners and the centre, where there are such."""
        return self.inputs(samples)[None]
