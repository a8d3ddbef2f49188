"""What a learner is given, and what the stream loop asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from nlcl_fast.data.styles import Style
from nlcl_fast.engine import Engine
from nlcl_fast.methods.views import PictureViews
from nlcl_fast.samplers import SlotStore

MAX_BATCH = 65_536


class Setup(NamedTuple):
    """All that a learner knows before the stream starts."""

    engine: Engine
    model: nn.Module
    shape: tuple[int, int, int]
    classes: int
    capacity: int | None
    """None is no limit."""
    style: Style


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    batch: int = Field(16, gt=0, le=MAX_BATCH)
    """Arrivals that are learned together."""


SettingsT = TypeVar("SettingsT", bound=Settings)


class Method(ABC, Generic[SettingsT]):
    """A learner with a replay memory of uint8 pictures."""

    settings_type: ClassVar[type[Settings]]
    gpu_model: ClassVar[str] = "resnet18"
    default_memory: ClassVar[int | None] = 500
    standardises: ClassVar[bool] = False
    """Whether inputs are normalised by their data set's own statistics, where those are known."""
    knows_task_boundaries: ClassVar[bool] = False
    """A privilege: without it, batches run across tasks and `end_task` comes only at the end of the stream."""

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        self.settings, self.engine = settings, setup.engine
        self.device, self.shape, self.classes = setup.engine.device, setup.shape, setup.classes
        self.model = self.predictor = setup.engine.place(setup.model)
        self.views = PictureViews(
            setup.style.standardised() if self.standardises else setup.style, setup.shape, self.engine
        )
        self.unbounded = setup.capacity is None
        self.memory = self.new_store(setup.capacity)
        self.offered = 0

    @property
    def samples(self) -> Tensor:
        return self.memory.columns["samples"]

    @property
    def positions(self) -> Tensor:
        """Where in the stream each sample came."""
        return self.memory.columns["positions"]

    @property
    def stored(self) -> int:
        """How many samples are kept for replay. The number never falls."""
        return self.memory.count()

    def new_store(self, capacity: int | None) -> SlotStore:
        """An unbounded one starts with room for a batch, and needs `reserve` before each later one."""
        store = SlotStore(self.settings.batch if capacity is None else capacity, self.device, spare=self.settings.batch)
        store.add_column("samples", self.shape, torch.uint8)
        store.add_column("positions", (), torch.int64)
        return store

    def reserve(self, store: SlotStore, arrivals: int) -> None:
        if store.reserve(arrivals):
            self.engine.forget_graphs()

    def observe(self, x: Tensor, y: Tensor) -> None:
        """Learn from up to `settings.batch` arrivals, which are on the device."""
        self.learn(x, y, torch.arange(self.offered, self.offered + len(x), device=self.device))
        self.offered += len(x)

    @abstractmethod
    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        """Train on a batch and offer it to the memory. `positions` number the arrivals from the stream's start."""

    def end_task(self) -> Iterator[int]:
        """Do any training that follows a task, and yield now and then how many samples that has used."""
        yield from ()

    def rehearsed_after(self, offered: int) -> int:
        """How many samples `end_task` will use once `offered` have arrived, for an estimate of the time left."""
        return 0

    def predict(self, x: Tensor) -> Tensor:
        """Logits for a batch of uint8 pictures on the device."""
        return self.engine.infer(self.predictor, self.views.inputs(x))

    def view_logits(self, views: Tensor) -> Tensor:
        """The predictor's logits for inputs of shape `[views, samples, ...]`."""
        return self.engine.infer(self.predictor, views.flatten(0, 1)).unflatten(0, views.shape[:2])

    def one_hot(self, labels: Tensor) -> Tensor:
        return (labels[:, None] == torch.arange(self.classes, device=self.device)).float()


class Stepwise(Method[SettingsT]):
    """A learner that takes one step for each batch, and offers every arrival to a bounded memory.

    `step` becomes a CUDA graph, so it reads no value back and keeps all that changes in tensors, updated in place.
    Whatever the host must decide for a step goes through `step_arguments`.
    """

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        super().__init__(setup, settings)
        self._graphed_step = self.engine.graphed(self.step)

    @property
    def stored(self) -> int:
        return min(self.offered, self.memory.capacity)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        self._graphed_step(x, y, positions, *self.step_arguments(len(x)))

    @abstractmethod
    def step_arguments(self, arriving: int) -> tuple[Hashable, ...]:
        """The last arguments of the next `step`. Each combination that recurs gets a graph of its own."""

    @abstractmethod
    def step(self, x: Tensor, y: Tensor, positions: Tensor, /, *arguments: Any) -> None:
        """`learn`, as a graph."""
