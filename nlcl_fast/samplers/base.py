"""The calls that every sampler shares: checking input, drawing a batch, saving and restoring."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from nlcl_fast.ops import tensors
from nlcl_fast.ops.checks import INTEGERS, check, check_count, check_range
from nlcl_fast.samplers.store import EMPTY, MAX_CAPACITY, SlotStore

ANY_LABEL = 2**63 - 1


class Sampler(ABC):
    """A replay memory of at most `capacity` samples, stored as they were given. The first batch sets their shape."""

    def __init__(self, capacity: int, device: torch.device | str | None, seed: int | None) -> None:
        check_count("capacity", capacity, 1)
        if capacity > MAX_CAPACITY:
            raise ValueError(f"capacity must be at most {MAX_CAPACITY:,}, not {capacity:,}")
        self.capacity = capacity
        self._device = None if device is None else torch.device(device)
        self._seed = (torch.initial_seed() if seed is None else seed) % 2**63
        self._draws = 0
        self._store: SlotStore | None = None
        self._label_dtype = torch.int64
        # Counted on the host. It includes bad labels that the device has masked, until they are reported.
        self._offered = 0
        self._masked: Tensor | None = None

    @abstractmethod
    def _admit(self, store: SlotStore, x: Tensor, y: Tensor) -> None:
        """Score a batch, pass its labels through `_screen`, and only then change the store."""

    def _default_device(self, x: Tensor) -> torch.device:
        return x.device

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor) -> None:
        """Score a batch, admit it, and evict until the memory fits.

        Args:
            x: `[batch, ...]`, of any shape and dtype.
            y: `[batch]`, integer labels. A bad one on the host refuses the batch. A bad one on a GPU drops its sample,
                and the error is raised by the next `len`, `labels` or `state_dict`.
        """
        x, y = _as_tensor("x", x), _as_tensor("y", y)
        if x.dim() == 0:
            raise ValueError("x must be a batch of samples, not a single number")
        check("y", y, INTEGERS, x.shape[0])
        if x.shape[0] == 0:
            return
        store = self._store or self._new_store(x)
        stored = store.columns["samples"]
        check("x", x, (stored.dtype,), "batch", *stored.shape[1:])

        self._admit(store, _moved(x, store.device), y)
        self._store, self._label_dtype = store, torch.promote_types(y.dtype, self._label_dtype if self else y.dtype)
        self._offered += x.shape[0]

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Draw `count` samples and their labels without replacement, or all of them if there are fewer."""
        check_count("count", count)
        if self._store is None:
            raise ValueError("the memory is empty: call update first, or test with `if sampler:`")
        slots = self._store.draw(min(count, self._held), self._generator(self._store.device))
        if self._masked is not None:
            # The memory may hold fewer than the host thinks. If so, repeat a filled slot.
            slots = torch.where(self._store.labels[slots] < 0, slots[:1], slots)
        x, y = self._store.columns["samples"].index_select(0, slots), self._store.labels.index_select(0, slots)
        return x, y.to(self._label_dtype)

    def __bool__(self) -> bool:
        """Whether there is anything to draw. Unlike `len`, it never waits for the device."""
        return self._store is not None

    def __len__(self) -> int:
        self._report_masked()
        return self._held

    @property
    def labels(self) -> Tensor:
        """The labels in memory."""
        held = len(self)
        if self._store is None:
            return torch.empty(0, dtype=torch.int64)
        return self._store.labels[:held].to(self._label_dtype, copy=True)

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the memory and of its random state. The model is not part of it."""
        labels = self.labels
        counters = {"capacity": self.capacity, "offered": self._offered, "seed": self._seed, "draws": self._draws}
        state = {name: torch.tensor(value) for name, value in counters.items()}
        if self._store is not None:
            columns = {"scores": self._store.scores, **self._store.columns}
            state |= {"labels": labels, **{name: column[: len(labels)].clone() for name, column in columns.items()}}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue from `state_dict`, which may come from another device. A refused state changes nothing."""
        try:
            capacity, offered, seed, draws = (int(state[name]) for name in ("capacity", "offered", "seed", "draws"))
            contents = [state[name] for name in ("samples", "labels", "scores") if offered]
        except KeyError as missing:
            raise ValueError(f"this is not a sampler's state: it has no {missing}") from None
        if capacity != self.capacity:
            raise ValueError(f"the state is of a memory with capacity {capacity}, not {self.capacity}")

        store, label_dtype = None, torch.int64
        if contents:
            samples, labels, scores = contents
            held = min(offered, capacity)
            check("the state's samples", samples, (samples.dtype,), held, *samples.shape[1:])
            check("the state's labels", labels, INTEGERS, held)
            check("the state's scores", scores, (torch.float32,), held)
            store, label_dtype = self._new_store(samples), labels.dtype
            store.columns["samples"][:held], store.labels[:held], store.scores[:held] = contents
        self._store, self._label_dtype, self._masked = store, label_dtype, None
        self._offered, self._seed, self._draws = offered, seed, draws

    @property
    def _held(self) -> int:
        return min(self._offered, self.capacity)

    def _new_store(self, x: Tensor) -> SlotStore:
        # Tensors made in inference mode could not be updated outside it.
        with torch.inference_mode(False):
            store = SlotStore(self.capacity, self._device or self._default_device(x))
            store.add_column("samples", x.shape[1:], x.dtype)
        return store

    def _generator(self, device: torch.device) -> torch.Generator:
        """A generator for one draw. Its state is two integers, which unlike PyTorch's can move between devices."""
        self._draws += 1
        return torch.Generator(device).manual_seed(hash((self._seed, self._draws)))

    def _screen(self, y: Tensor, classes: int, device: torch.device) -> Tensor:
        """The labels as int64 on `device`. One out of range raises at once on the host, and becomes EMPTY elsewhere."""
        labels = _moved(y, device).long()
        nearest = y if y.is_cpu else labels
        if tensors.on_host(nearest):
            check_range("labels", nearest, classes)
            return labels
        bad = (labels < 0) | (labels >= classes)
        self._masked = bad.sum() if self._masked is None else self._masked + bad.sum()
        return labels.masked_fill(bad, EMPTY)

    def _report_masked(self) -> None:
        masked, self._masked = 0 if self._masked is None else int(self._masked), None
        if masked:
            self._offered -= masked
            self._store = self._store if self._offered else None
            raise ValueError(
                f"update dropped {masked} sample(s) whose label was negative or beyond the model's classes"
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(capacity={self.capacity})"


def _as_tensor(name: str, values: object) -> Tensor:
    try:
        return torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be one tensor, array or list of numbers: {error}") from None


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    # A copy to the host must finish before it is read. A copy to a GPU need not.
    return tensor.to(device, non_blocking=device.type == "cuda")
