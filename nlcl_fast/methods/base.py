"""What a learner is given, and what the stream loop asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from nlcl_fast.engine import Engine
from nlcl_fast.engine.state import copy_state, live_tensors
from nlcl_fast.methods.views import Views
from nlcl_fast.samplers import SlotStore
from nlcl_fast.samplers.store import MAX_CAPACITY

MAX_BATCH = 65_536
FIRST_SLOTS = 4096
"""A larger memory grows as it fills."""


class Setup(NamedTuple):
    """All that a learner knows before the stream starts."""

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


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    batch: int = Field(16, gt=0, le=MAX_BATCH)
    """Arrivals that are learned together."""

    def batch_after(self, offered: int) -> int:
        """The size of the next batch, which is at most `batch`."""
        return self.batch


SettingsT = TypeVar("SettingsT", bound=Settings)


class Method(ABC, Generic[SettingsT]):
    """A learner with a replay memory. Labels are indices of the model's outputs."""

    settings_type: ClassVar[type[Settings]]
    gpu_model: ClassVar[str] = "resnet18"
    vector_model: ClassVar[str] = "mlp"
    default_memory: ClassVar[int | None] = 500
    standardises: ClassVar[bool] = False
    """Whether inputs are normalised by their data set's own statistics, where those are known."""
    embeds: ClassVar[bool] = False
    """Whether it needs the features that enter the model's last linear layer."""
    knows_task_boundaries: ClassVar[bool] = False
    """A privilege: without it, batches run across tasks and `end_task` comes only at the end of the stream."""
    defaults_for: ClassVar[dict[str, dict[str, Any]]] = {}
    """Settings that suit some kind of data or model better than the usual ones. `Network.kinds` gives the keys."""
    saved: ClassVar[tuple[str, ...]] = ("offered", "rehearsed", "known", "views", "model", "memory")
    """What learning changes: integers, and whatever `live_tensors` takes. These name the stored tensors."""

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        self.settings, self.engine, self.views = settings, setup.engine, setup.views
        self.device, self.classes, self.known = setup.engine.device, setup.classes, setup.known
        self.model = self.predictor = setup.engine.place(setup.model)
        self.unknown = torch.arange(self.classes, device=self.device) >= self.known
        self._has_spare_outputs = self.known < self.classes
        self._limits: dict[SlotStore, int] = {}
        self.memory = self.new_store(setup.capacity)
        self.offered = self.rehearsed = 0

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
        """It needs `reserve` ahead of each admission."""
        limit, form = MAX_CAPACITY if capacity is None else capacity, self.views.form
        store = SlotStore(min(limit, FIRST_SLOTS), self.device, spare=self.settings.batch)
        store.add_column("samples", form.shape, form.torch_dtype)
        store.add_column("positions", (), torch.int64)
        self._limits[store] = limit
        return store

    def reserve(self, store: SlotStore, arrivals: int) -> None:
        if self.offered + arrivals > store.capacity and store.reserve(arrivals, self._limits[store]):
            self.engine.forget_graphs()

    def know(self, classes: int) -> None:
        """Let the first `classes` outputs stand for classes."""
        self.unknown[:classes], self.known = False, classes

    def observe(self, x: Tensor, y: Tensor) -> None:
        """Learn from up to `settings.batch` arrivals, which are on the device."""
        self.views.observe(x, first=not self.offered)
        self.learn(x, y, torch.arange(self.offered, self.offered + len(x), device=self.device))
        self.offered += len(x)

    @abstractmethod
    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        """Train on a batch and offer it to the memory. `positions` number the arrivals from the stream's start."""

    def end_task(self) -> Iterator[int]:
        """Do any training that follows a task, and yield now and then how many samples that has used.

        At each yield, what is `saved` must be enough for a new call to go on from there.
        """
        yield from ()

    def rehearsed_after(self, offered: int) -> int:
        """How many samples `end_task` will use once `offered` have arrived, for an estimate of the time left."""
        return 0

    def masked(self, logits: Tensor) -> Tensor:
        """Spare outputs get no probability and no gradient."""
        return logits.masked_fill(self.unknown, -torch.inf) if self._has_spare_outputs else logits

    def logits(self, inputs: Tensor, real: Tensor | None = None) -> Tensor:
        """The model's, for training."""
        return self.masked(self.engine.forward(self.model, inputs, real))

    def predict(self, x: Tensor) -> Tensor:
        """The predictor's logits, for samples on the device."""
        return self.view_logits(self.views.inputs(x)[None])[0]

    def view_logits(self, views: Tensor) -> Tensor:
        """The predictor's logits, for inputs of shape `[views, samples, ...]`."""
        return self.masked(self.engine.infer(self.predictor, views.flatten(0, 1))).unflatten(0, views.shape[:2])

    def one_hot(self, labels: Tensor) -> Tensor:
        return (labels[:, None] == torch.arange(self.classes, device=self.device)).float()

    def remembered(self) -> dict[int, int]:
        """Each stored sample's label, by its position."""
        states = [store.state_dict() for store in self._limits]
        return {
            at: label for s in states for at, label in zip(s["positions"].tolist(), s["labels"].tolist(), strict=False)
        }

    def relabel(self, labels: Mapping[int, int]) -> None:
        """By position."""
        for store in self._limits:
            positions = store.state_dict()["positions"].tolist()
            found = [(slot, labels[at]) for slot, at in enumerate(positions) if at in labels]
            slots, right = torch.tensor(found, dtype=torch.int64, device=self.device).view(-1, 2).T
            store.labels[slots] = right
            self.trust(store, slots)

    def trust(self, store: SlotStore, slots: Tensor) -> None:
        """Take the labels in these slots to be right."""
        store.scores[slots] = -torch.inf

    def state_dict(self) -> dict[str, Tensor]:
        """Not a copy: it changes as the method learns."""
        state: dict[str, Tensor] = {}
        for name in self.saved:
            value = getattr(self, name)
            state |= live_tensors(name, torch.tensor(value) if isinstance(value, int) else value)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor], *, widening: bool = False) -> None:
        """Into a new method that knows as many classes. When `widening`, its model has more outputs."""
        for name in self.saved:
            if isinstance(value := getattr(self, name), int):
                setattr(self, name, state[name].item())
            elif isinstance(value, SlotStore):
                value.grow(len(state[f"{name}.labels"]))
                value.labels.copy_(state[f"{name}.labels"])
        copy_state(state, self.state_dict(), widening=widening)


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
        self.reserve(self.memory, len(x))
        self._graphed_step(x, y, positions, *self.step_arguments(len(x)))

    @abstractmethod
    def step_arguments(self, arriving: int) -> tuple[Hashable, ...]:
        """The last arguments of the next `step`. Each combination that recurs gets a graph of its own."""

    @abstractmethod
    def step(self, x: Tensor, y: Tensor, positions: Tensor, /, *arguments: Any) -> None:
        """`learn`, as a graph."""
