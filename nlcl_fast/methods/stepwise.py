"""Learners whose whole step is one graph."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any

from torch import Tensor

from nlcl_fast.methods.base import Method, SettingsT
from nlcl_fast.methods.setup import Setup


class Stepwise(Method[SettingsT]):
    """A learner that takes one step for each batch, and offers every arrival to a bounded memory.

    `step` becomes a CUDA graph, so it reads no value back and keeps all that changes in tensors, updated in place.
    Whatever the host must decide for a step goes through `step_arguments`.
    """

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        super().__init__(setup, settings)
        self._graphed_step = self.training_step(self.step)

    @property
    def stored(self) -> int:
        return min(self.offered, self.memory.capacity)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> Tensor | None:
        self.reserve(self.memory, len(x))
        return self._graphed_step(x, y, positions, *self.step_arguments(len(x)))

    @abstractmethod
    def step_arguments(self, arriving: int) -> tuple[Hashable, ...]:
        """The last arguments of the next `step`. Each combination that recurs gets a graph of its own."""

    @abstractmethod
    def step(self, x: Tensor, y: Tensor, positions: Tensor, /, *arguments: Any) -> Tensor | None:
        """`learn`, as a graph."""
