"""What the stream loop asks of a learner, and what every learner can use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from nlcl_fast.engine import together
from nlcl_fast.engine.graph import Result
from nlcl_fast.engine.state import copy_state, live_tensors
from nlcl_fast.methods.settings import Settings
from nlcl_fast.methods.setup import Privilege, Setup
from nlcl_fast.samplers import SlotStore
from nlcl_fast.samplers.store import MAX_CAPACITY

FIRST_SLOTS = 4096
"""A larger memory grows as it fills."""
_COUNTERS = "offered", "rehearsed", "known", "steps_taken", "tasks_ended", "epoch", "earlier_peak"

SettingsT = TypeVar("SettingsT", bound=Settings)


class Method(ABC, Generic[SettingsT]):
    """A learner with a replay memory. Labels are indices of the model's outputs."""

    settings_type: ClassVar[type[Settings]] = Settings
    gpu_model: ClassVar[str] = "resnet18"
    vector_model: ClassVar[str] = "mlp"
    default_memory: ClassVar[int | None] = 500
    fixed_memory: ClassVar[bool] = False
    """Whether the default is the only size that makes sense."""
    standardises: ClassVar[bool] = False
    """Whether inputs are normalised by their data set's own statistics, where those are known."""
    embeds: ClassVar[bool] = False
    """Whether it needs the features that enter the model's last linear layer."""
    scores_arrivals: ClassVar[bool] = False
    """Whether `learn` returns the logits that the arrivals had before it trained on them, which saves a pass."""
    trains_last: ClassVar[bool] = False
    """Whether only `end_task` trains the predictor."""
    privileges: ClassVar[tuple[Privilege, ...]] = ()
    """Without "task boundaries", batches run across tasks and `end_task` comes only at the end of the stream."""
    defaults_for: ClassVar[dict[str, dict[str, Any]]] = {}
    """Settings that suit some case better than the usual ones: a data set's name, "demo", or one of `Network.kinds`."""
    saved: ClassVar[tuple[str, ...]] = *_COUNTERS, "views", "model", "memory"
    """What learning changes: integers, and whatever `live_tensors` takes. These name the stored tensors."""

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        self.settings, self.engine, self.views = settings, setup.engine, setup.views
        self.device, self.classes, self.known = setup.engine.device, setup.classes, setup.known
        self.model = self.predictor = setup.engine.place(setup.model)
        self.unknown = torch.arange(self.classes, device=self.device) >= self.known
        self._has_spare_outputs = self.known < self.classes
        self._stores: list[SlotStore] = []
        self.memory = self.new_store(setup.capacity)
        self.offered = self.rehearsed = self.steps_taken = self.tasks_ended = self.epoch = self.earlier_peak = 0
        self.memory_epochs = 0
        """How often `end_task` calls `rehearse`."""

    @property
    def samples(self) -> Tensor:
        return self.memory.columns["samples"]

    @property
    def positions(self) -> Tensor:
        """Where in the stream each sample came."""
        return self.memory.columns["positions"]

    @property
    def stored(self) -> int:
        """How many samples `memory` holds."""
        return self.memory.count()

    @property
    def peak_stored(self) -> int:
        """The most samples that all stores have held at once."""
        return max(self.earlier_peak, sum(store.count() for store in self._stores))

    def new_store(self, capacity: int | None) -> SlotStore:
        """It needs `reserve` ahead of each admission."""
        limit, form = MAX_CAPACITY if capacity is None else capacity, self.views.form
        store = SlotStore(min(limit, FIRST_SLOTS), self.device, self.settings.batch, limit)
        store.add_column("samples", form.shape, form.torch_dtype)
        store.add_column("positions", (), torch.int64)
        self._stores.append(store)
        return store

    def reserve(self, store: SlotStore, arrivals: int, since: int = 0) -> None:
        """The store holds nothing from before the position `since`."""
        if self.offered - since + arrivals > store.capacity and store.reserve(arrivals):
            self.engine.forget_graphs()

    def empty(self, store: SlotStore) -> None:
        self.earlier_peak = self.peak_stored
        store.clear()

    def training_step(self, step: Callable[..., Result]) -> Callable[..., Result]:
        """`Engine.graphed`, with each call counted as one optimiser step."""
        graphed = self.engine.graphed(step)

        def counted(*arguments: Any) -> Result:
            self.steps_taken += 1
            return graphed(*arguments)

        return counted

    def training_loop(
        self, prepare: Callable[..., tuple[Any, ...]], train: Callable[..., object]
    ) -> Callable[[Iterable[tuple[Any, ...]]], None]:
        """A function that calls `train(*prepare(*batch))` for each batch. Each step also prepares the next one.

        `prepare` must return new tensors, and read none that `train` changes.
        """

        def overlapped(count: int, *arguments: Any) -> tuple[Any, ...]:
            upcoming, ready = arguments[:count], arguments[count:]
            return together(lambda: upcoming and prepare(*upcoming), lambda: train(*ready))[0]

        step = self.training_step(overlapped)

        def loop(batches: Iterable[tuple[Any, ...]]) -> None:
            ready: tuple[Any, ...] = ()
            for upcoming in chain(batches, [()]):
                if ready:
                    ready = step(len(upcoming), *upcoming, *ready)
                elif upcoming:
                    ready = prepare(*upcoming)

        return loop

    def minibatches(self, count: int, size: int) -> tuple[Tensor, ...]:
        """0 to `count` - 1, shuffled. A lone leftover joins the batch before it, as it would have no statistics."""
        order = torch.randperm(count, device=self.device, generator=self.engine.generator)
        return order.tensor_split(list(range(size, count - 1, size)))

    def cycled(self, rows: Tensor, batches: int, size: int) -> Tensor:
        """`[batches, size]` of the shuffled `rows`, starting over as often as it takes, so that shapes never change."""
        (order,) = self.minibatches(len(rows), len(rows))
        return rows[order[torch.arange(batches * size, device=self.device) % len(rows)]].view(batches, size)

    def know(self, classes: int) -> None:
        """Let the first `classes` outputs stand for classes."""
        self.unknown[:classes], self.known = False, classes

    def observe(self, x: Tensor, y: Tensor, judge: bool = False) -> Tensor | None:
        """Learn from up to `settings.batch` arrivals, which are on the device.

        With `judge`, returns their logits from before that, if there was a predictor. They last until the next call.
        """
        self.views.observe(x, first=not self.offered)
        predicted = self.predict(x) if judge and not (self.scores_arrivals or self.trains_last) else None
        logits = self.learn(x, y, torch.arange(self.offered, self.offered + len(x), device=self.device))
        self.offered += len(x)
        return logits if self.scores_arrivals else predicted

    @abstractmethod
    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> Tensor | None:
        """Train on a batch and offer it to the memory. `positions` number the arrivals from the stream's start."""

    def end_task(self) -> Iterator[int]:
        """Do any training that follows a task, and yield now and then how many samples that has used.

        At each yield, what is `saved` must be enough for a new call to go on from there.
        """
        while self.epoch < self.memory_epochs and (stored := self.stored):
            self.rehearse(self.epoch)
            self.epoch += 1
            yield stored
        self.tasks_ended, self.epoch = self.tasks_ended + 1, 0

    def rehearse(self, epoch: int) -> None:
        """One epoch over the memory."""

    def rehearsed_after(self, offered: int) -> int:
        """How many samples `end_task` will use once `offered` have arrived, for an estimate of the time left."""
        return self.memory_epochs * min(offered, self.memory.limit)

    def masked(self, logits: Tensor) -> Tensor:
        """Spare outputs get no probability and no gradient."""
        return logits.masked_fill(self.unknown, -torch.inf) if self._has_spare_outputs else logits

    def logits(self, inputs: Tensor, real: Tensor | None = None) -> Tensor:
        """The model's, for training."""
        return self.masked(self.engine.forward(self.model, inputs, real))

    def predict(self, x: Tensor) -> Tensor:
        """The predictor's logits, for samples on the device."""
        return self.masked(self.outputs(self.predictor, x)[0])

    def outputs(self, network: nn.Module, x: Tensor) -> list[Tensor]:
        """Each of a network's outputs for unaugmented samples, in evaluation mode and a part at a time."""
        parts = [self.engine.infer(network, self.views.inputs(part)) for part in self.engine.in_parts(x)]
        columns = zip(*[part if isinstance(part, tuple) else (part,) for part in parts], strict=True)
        return [torch.cat(column) if len(parts) > 1 else column[0] for column in columns]

    def view_logits(self, views: Tensor) -> Tensor:
        """The predictor's logits, for inputs of shape `[views, samples, ...]`."""
        return self.masked(self.engine.infer(self.predictor, views.flatten(0, 1))).unflatten(0, views.shape[:2])

    def one_hot(self, labels: Tensor) -> Tensor:
        return (labels[:, None] == torch.arange(self.classes, device=self.device)).float()

    def remembered(self) -> dict[int, int]:
        """Each stored sample's label, by its position."""
        states = [store.state_dict() for store in self._stores]
        return {
            at: label for s in states for at, label in zip(s["positions"].tolist(), s["labels"].tolist(), strict=False)
        }

    def relabel(self, labels: Mapping[int, int]) -> None:
        """By position."""
        for store in self._stores:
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
