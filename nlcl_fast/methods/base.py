"""What a learner is given, and what the stream loop asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.data.styles import Style
from nlcl_fast.engine import Engine
from nlcl_fast.samplers import SlotStore

MAX_BATCH = 65_536


@dataclass(frozen=True)
class Setup:
    """All that a learner knows before the stream starts."""

    engine: Engine
    model: nn.Module
    shape: tuple[int, int, int]
    classes: int
    capacity: int
    style: Style


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    batch: int = Field(16, gt=0, le=MAX_BATCH)
    """Arrivals in each step."""


SettingsT = TypeVar("SettingsT", bound=Settings)


class Method(ABC, Generic[SettingsT]):
    """A learner with a replay memory of uint8 pictures.

    `step` becomes a CUDA graph, so it reads no value back and keeps all that changes in tensors, updated in place.
    Whatever the host must decide for a step goes through `step_arguments`.
    """

    settings_type: ClassVar[type[Settings]]
    gpu_model: ClassVar[str] = "resnet18"
    knows_task_boundaries: ClassVar[bool] = False
    """A privilege: without it, batches run across tasks and `end_task` comes only at the end of the stream."""

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        self.settings, self.engine, self.style = settings, setup.engine, setup.style
        self.device, self.classes = setup.engine.device, setup.classes
        _, self.height, self.width = setup.shape
        self.model = self.predictor = setup.engine.place(setup.model)
        self.input_format: dict[str, Any] = {"mean": self.style.mean, "std": self.style.std, "dtype": self.engine.dtype}

        self.memory = SlotStore(setup.capacity, self.device, spare=settings.batch)
        self.samples = self.memory.add_column("samples", setup.shape, torch.uint8)
        self.positions = self.memory.add_column("positions", (), torch.int64)
        self.offered = 0
        self._next_position = torch.zeros((), dtype=torch.int64, device=self.device)
        self._graphed_step = self.engine.graphed(self._numbered_step)

    @property
    def held(self) -> int:
        """How many slots are filled."""
        return min(self.offered, self.memory.capacity)

    def observe(self, x: Tensor, y: Tensor) -> None:
        """Learn from up to `settings.batch` arrivals, which are on the device."""
        self._graphed_step(x, y, *self.step_arguments(len(x)))
        self.offered += len(x)

    def _numbered_step(self, x: Tensor, y: Tensor, *arguments: Hashable) -> None:
        positions = self._next_position + torch.arange(len(x), device=self.device)
        self._next_position += len(x)
        self.step(x, y, positions, *arguments)

    @abstractmethod
    def step_arguments(self, arriving: int) -> tuple[Hashable, ...]:
        """The last arguments of the next `step`. Each combination that recurs gets a graph of its own."""

    @abstractmethod
    def step(self, x: Tensor, y: Tensor, positions: Tensor, /, *arguments: Any) -> None:
        """Train on a batch and offer it to the memory. `positions` number the arrivals from the stream's start."""

    def end_task(self) -> Iterator[int]:
        """Do any training that follows a task, and yield now and then how many samples that has used."""
        yield from ()

    def rehearsed_after(self, offered: int) -> int:
        """How many samples `end_task` will use once `offered` have arrived, for an estimate of the time left."""
        return 0

    def predict(self, x: Tensor) -> Tensor:
        """Logits for a batch of uint8 pictures on the device."""
        return self.view_logits(x, ops.still_plans(self.device))[0]

    def view_logits(self, pictures: Tensor, plans: Tensor, size: tuple[int, int] | None = None) -> Tensor:
        """The predictor's logits for every picture under every plan: `[plans, pictures, classes]`."""
        views = ops.views(pictures, plans, size=size, **self.input_format)
        return self.engine.infer(self.predictor, views.flatten(0, 1)).unflatten(0, views.shape[:2])
