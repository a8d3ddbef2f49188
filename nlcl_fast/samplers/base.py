"""The side of a sampler that is written: checking a batch, and counting what it offered."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from nlcl_fast.ops import tensors
from nlcl_fast.ops.checks import INTEGERS, check, check_count, check_range
from nlcl_fast.samplers.memory import Memory
from nlcl_fast.samplers.store import EMPTY, MAX_CAPACITY, SlotStore

ANY_LABEL = 2**63 - 1


def check_capacity(capacity: int) -> int:
    check_count("capacity", capacity, 1)
    if capacity > MAX_CAPACITY:
        raise ValueError(f"capacity must be at most {MAX_CAPACITY:,}, not {capacity:,}")
    return capacity


class Sampler(Memory, ABC):
    """A replay memory of at most `capacity` samples, stored as they were given. The first batch sets their shape."""

    def __init__(self, capacity: int | None, device: torch.device | str | None, seed: int | None) -> None:
        super().__init__(capacity, device, seed)
        self.capacity = capacity

    @abstractmethod
    def _admit(self, store: SlotStore, x: Tensor, y: Tensor) -> int | Tensor:
        """Score a batch, pass its labels through `_screen`, and only then change the store.

        Returns how many samples were offered to the store, those with bad labels included.
        """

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

        self._record(store, y.dtype, self._admit(store, _moved(x, store.device), y))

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


def _as_tensor(name: str, values: object) -> Tensor:
    try:
        return torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be one tensor, array or list of numbers: {error}") from None


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    # A copy to the host must finish before it is read. A copy to a GPU need not.
    return tensor.to(device, non_blocking=device.type == "cuda")
