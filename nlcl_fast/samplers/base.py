"""The side of a sampler that is written: checking a batch, and counting what it offered."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from nlcl_fast.ops import tensors
from nlcl_fast.ops.checks import INTEGERS, check, check_count, check_range
from nlcl_fast.samplers.memory import EXTRA, Memory
from nlcl_fast.samplers.store import EMPTY, MAX_CAPACITY, Columns, SlotStore

ANY_LABEL = 2**63 - 1


def check_capacity(capacity: int) -> int:
    check_count("capacity", capacity, 1)
    if capacity > MAX_CAPACITY:
        raise ValueError(f"capacity must be at most {MAX_CAPACITY:,}, not {capacity:,}")
    return capacity


class Sampler(Memory, ABC):
    """A replay memory of at most `capacity` samples, stored as they were given. The first batch sets their shape.

    Args:
        capacity: The most samples to hold.
        device: Where the memory lives. By default, where the model is or, without one, the first batch.
        seed: By default, the one given to `torch.manual_seed`.
        distributed: In a process group, keep one memory for all processes. Each must then make every `update`.
    """

    def __init__(
        self,
        capacity: int | None = 500,
        *,
        device: torch.device | str | None = None,
        seed: int | None = None,
        distributed: bool = True,
    ) -> None:
        super().__init__(self._checked(capacity), device, seed, distributed)
        self.capacity = capacity

    def _checked(self, capacity: int | None) -> int | None:
        """The limit of this sampler's own store."""
        return check_capacity(capacity)  # type: ignore[arg-type]

    @abstractmethod
    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> int | Tensor:
        """Score a batch, pass its labels through `_screen`, and only then change the store.

        Returns how many samples were offered to the store, those with bad labels included.
        """

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor, **extras: Tensor) -> None:
        """Score a batch, admit it, and evict until the memory fits.

        Args:
            x: `[batch, ...]`, of any shape and dtype.
            y: `[batch]`, integer labels. A bad one on the host refuses the batch. A bad one on a GPU drops its sample,
                and the error is raised by the next `len`, `labels` or `state_dict`.
            extras: Other `[batch, ...]` tensors to keep with the samples. Every batch must bring the same ones.
        """
        x, y = _as_tensor("x", x), _as_tensor("y", y)
        if x.dim() == 0:
            raise ValueError("x must be a batch of samples, not a single number")
        check("y", y, INTEGERS, x.shape[0])
        columns = {"samples": x}
        for name, values in extras.items():
            columns[EXTRA + name] = values = _as_tensor(name, values)
            check(name, values, (values.dtype,), x.shape[0], *values.shape[1:])
        if self._peers.count > 1:
            y, columns = self._of_all_processes(y, columns)
        if y.shape[0] == 0:
            return
        store = self._store or self._new_store(columns)
        _check_columns(store, columns)

        moved = {name: _moved(values, store.device) for name, values in columns.items()}
        self._record(store, y.dtype, self._admit(store, y, moved))
        self._updates += 1

    def refill(self, x: Tensor, y: Tensor, offered: int | None = None, **extras: Tensor) -> None:
        """Start again from these samples, taken to be what is left of `offered` arrivals. They are scored afresh."""
        self.clear()
        self.update(x, y, **extras)
        if len(self) == self._limit:
            self._offered = max(offered or 0, self._offered)

    def _of_all_processes(self, y: Tensor, columns: Columns) -> tuple[Tensor, Columns]:
        form = {name: (list(values.shape[1:]), values.dtype) for name, values in {**columns, "y": y}.items()}
        sizes, forms, seeds = zip(*self._peers.exchange((len(y), form, self._seed)), strict=True)
        if other := next((each for each in forms if each != forms[0]), None):
            raise ValueError(f"the processes gave different kinds of batch: {forms[0]} and {other}")
        self._seed = seeds[0]
        if not any(sizes):
            return y, columns
        joined = {name: self._peers.join(columns[name], list(sizes)) for name in sorted(columns)}
        return self._peers.join(y, list(sizes)), joined

    def _chance(self, device: torch.device) -> torch.Generator:
        """For one update. It does not follow the draws, which each process makes for itself."""
        return self._generator(device, -1, self._updates)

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}(capacity={self.capacity})"


def _check_columns(store: SlotStore, columns: Columns) -> None:
    if columns.keys() != store.columns.keys():
        had, has = (sorted(name.removeprefix(EXTRA) for name in c if EXTRA in name) for c in (store.columns, columns))
        raise ValueError(f"the memory keeps the extras {had}, but this batch has {has}")
    for name, values in columns.items():
        stored = store.columns[name]
        if values.dtype is not stored.dtype or values.shape[1:] != stored.shape[1:]:
            shown = "x" if name == "samples" else name.removeprefix(EXTRA)
            check(shown, values, (stored.dtype,), "batch", *stored.shape[1:])


def _as_tensor(name: str, values: object) -> Tensor:
    try:
        return values if isinstance(values, Tensor) else torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be one tensor, array or list of numbers: {error}") from None


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    # A copy to the host must finish before it is read. A copy to a GPU need not.
    return tensor if tensor.device == device else tensor.to(device, non_blocking=device.type == "cuda")
