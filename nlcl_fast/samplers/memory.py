"""The side of a sampler that is read: drawing a batch, counting, saving and restoring."""

from collections.abc import Mapping

import torch
from torch import Tensor

from nlcl_fast.ops.checks import INTEGERS, check, check_count
from nlcl_fast.samplers.store import MAX_CAPACITY, SlotStore


class Memory:
    """Samples as they were given, and their labels. Without a `limit`, it grows."""

    def __init__(self, limit: int | None, device: torch.device | str | None, seed: int | None) -> None:
        self._limit = limit
        self._device = None if device is None else torch.device(device)
        self._seed = (torch.initial_seed() if seed is None else seed) % 2**63
        self._draws = 0
        self._store: SlotStore | None = None
        self._label_dtype = torch.int64
        self._offered = 0
        """Counted on the host. It includes those in `_masked`, and leaves out those in `_uncounted`."""
        self._masked: Tensor | None = None
        """Samples whose bad labels only the device has seen."""
        self._uncounted: Tensor | None = None
        """Samples that the device chose to offer."""

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Draw `count` samples and their labels without replacement, or all of them if there are fewer."""
        check_count("count", count)
        if self._store is None:
            raise ValueError("the memory is empty: call update first, or test with `if sampler:`")
        slots = self._store.draw(self._available(count), self._generator(self._store.device))
        if self._masked is not None:
            # The memory may hold fewer than the host thinks. If so, repeat a filled slot.
            slots = torch.where(self._store.labels[slots] < 0, slots[:1], slots)
        x, y = self._store.columns["samples"].index_select(0, slots), self._store.labels.index_select(0, slots)
        return x, y.to(self._label_dtype)

    def __bool__(self) -> bool:
        """Whether there is anything to draw."""
        return self._available(1) > 0

    def __len__(self) -> int:
        self._report_masked()
        return self._available(MAX_CAPACITY)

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
        self._count_offers()
        limit = -1 if self._limit is None else self._limit
        counters = {"capacity": limit, "offered": self._offered, "seed": self._seed, "draws": self._draws}
        state = {name: torch.tensor(value) for name, value in counters.items()}
        if self._store is not None:
            columns = {"scores": self._store.scores, **self._store.columns}
            state |= {"labels": labels, **{name: column[: len(labels)].clone() for name, column in columns.items()}}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue from `state_dict`, which may come from another device. A refused state changes nothing."""
        try:
            limit, offered, seed, draws = (int(state[name]) for name in ("capacity", "offered", "seed", "draws"))
            contents = [state[name] for name in ("samples", "labels", "scores") if offered or "samples" in state]
        except KeyError as missing:
            raise ValueError(f"this is not a sampler's state: it has no {missing}") from None
        if (stated := None if limit < 0 else limit) != self._limit:
            raise ValueError(f"the state is of a memory with capacity {stated}, not {self._limit}")

        store, label_dtype = None, torch.int64
        if contents:
            samples, labels, scores = contents
            held = self._kept_of(offered)
            check("the state's samples", samples, (samples.dtype,), held, *samples.shape[1:])
            check("the state's labels", labels, INTEGERS, held)
            check("the state's scores", scores, (torch.float32,), held)
            store, label_dtype = self._new_store(samples, held), labels.dtype
            store.columns["samples"][:held], store.labels[:held], store.scores[:held] = contents
        self._store, self._label_dtype, self._masked, self._uncounted = store, label_dtype, None, None
        self._offered, self._seed, self._draws = offered, seed, draws

    def _record(self, store: SlotStore, label_dtype: torch.dtype, offered: int | Tensor) -> None:
        """Note that a batch has been offered to `store`."""
        self._label_dtype = torch.promote_types(label_dtype, self._label_dtype) if self._store else label_dtype
        self._store = store
        if isinstance(offered, int):
            self._offered += offered
        else:
            self._uncounted = offered if self._uncounted is None else self._uncounted + offered

    def _kept_of(self, offered: int) -> int:
        return offered if self._limit is None else min(offered, self._limit)

    def _available(self, count: int) -> int:
        """How many of `count` samples there are. It asks the device only if the host's own count falls short."""
        if self._offered < self._kept_of(count):
            self._count_offers()
        return self._kept_of(min(count, self._offered))

    def _count_offers(self) -> None:
        if self._uncounted is not None:
            self._offered, self._uncounted = self._offered + int(self._uncounted), None

    def _default_device(self, x: Tensor) -> torch.device:
        return x.device

    def _new_store(self, x: Tensor, least: int = 0) -> SlotStore:
        store = SlotStore(least if self._limit is None else self._limit, self._device or self._default_device(x))
        store.add_column("samples", x.shape[1:], x.dtype)
        return store

    def _generator(self, device: torch.device) -> torch.Generator:
        """A generator for one draw. Its state is two integers, which unlike PyTorch's can move between devices."""
        self._draws += 1
        return torch.Generator(device).manual_seed(hash((self._seed, self._draws)))

    def _report_masked(self) -> None:
        masked, self._masked = 0 if self._masked is None else int(self._masked), None
        if masked:
            self._count_offers()
            self._offered -= masked
            self._store = self._store if self._offered else None
            raise ValueError(
                f"update dropped {masked} sample(s) whose label was negative or beyond the model's classes"
            )
