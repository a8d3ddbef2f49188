"""The side of a sampler that is read: drawing a batch, counting, saving and restoring."""

from collections.abc import Mapping
from random import Random
from typing import TypedDict

import torch
from torch import Tensor

from nlcl_fast.ops.checks import INTEGERS, check, check_count
from nlcl_fast.samplers.peers import Peers
from nlcl_fast.samplers.store import MAX_CAPACITY, Columns, SlotStore

EXTRA = "extra."
"""Starts the name of each column that a user adds."""
_SPARSE = 256
"""Past this many slots for each one drawn, Python is quicker than a pass over them all."""
_COUNTERS = "capacity", "offered", "seed", "draws", "updates"


class Placement(TypedDict, total=False):
    """The options that every sampler takes. `Sampler` explains them."""

    device: torch.device | str | None
    seed: int | None
    distributed: bool


class Memory:
    """Samples as they were given, and their labels. Without a `limit`, it grows."""

    def __init__(
        self, limit: int | None, device: torch.device | str | None, seed: int | None, distributed: bool
    ) -> None:
        self._limit, self._peers = limit, Peers(distributed)
        self._device = None if device is None else torch.device(device)
        self._seed = (torch.initial_seed() if seed is None else seed) % 2**63
        self._draws = self._updates = 0
        self._tallies: dict[str, Tensor] = {}
        """What a policy counts, beside the slots."""
        self._store: SlotStore | None = None
        self._label_dtype = torch.int64
        self._offered = 0
        """Counted on the host. It includes those in `_masked`, and leaves out those in `_uncounted`."""
        self._masked: Tensor | None = None
        """Samples whose bad labels only the device has seen."""
        self._uncounted: Tensor | None = None
        """Samples that the device chose to offer."""

    def sample(self, count: int, *extras: str) -> tuple[Tensor, ...]:
        """Draw `count` samples without replacement, or all if there are fewer: `x`, `y`, and then each named extra."""
        return self.take(self.draw(count), *extras)

    def draw(self, count: int) -> Tensor:
        """The slots for `sample`. The filled ones are 0 to `len(self) - 1`, and each holds until the next update."""
        check_count("count", count)
        store, self._draws = self._filled_store(), self._draws + 1
        count, counters = self._available(count), (self._peers.rank, self._draws)
        if store.on_host():
            if _SPARSE * count >= (held := self._available(MAX_CAPACITY)):
                return torch.randperm(held, device="cpu", generator=self._generator(store.device, *counters))[:count]
            picks = Random(self._seed_for(*counters)).sample(range(held), count)
            return torch.tensor(picks, dtype=torch.int64, device="cpu")
        slots = store.draw(count, self._generator(store.device, *counters))
        # If the memory holds fewer than the host thinks, repeat a filled slot.
        return slots if self._masked is None else torch.where(store.labels[slots] < 0, slots[:1], slots)

    def take(self, slots: Tensor | None = None, *extras: str) -> tuple[Tensor, ...]:
        """As `sample`, for these slots. By default, for all that are filled."""
        store = self._filled_store()
        index = torch.arange(len(self), device=store.device) if slots is None else slots.to(store.device)
        x, y = store.columns["samples"].index_select(0, index), store.labels.index_select(0, index)
        return x, y.to(self._label_dtype), *[self._column(name).index_select(0, index) for name in extras]

    def column(self, name: str) -> Tensor:
        """ "x", "y" or an extra, with a row for each filled slot. It is no copy: writing to it changes the memory."""
        return self._column(name)[: len(self)]

    def _column(self, name: str) -> Tensor:
        store = self._filled_store()
        if name == "y":
            return store.labels
        if (key := "samples" if name == "x" else EXTRA + name) not in store.columns:
            raise ValueError(f"the memory keeps no extra called {name!r}; it has {self.extras}")
        return store.columns[key]

    @property
    def extras(self) -> list[str]:
        """The names of the tensors that are kept beside the samples."""
        return [name.removeprefix(EXTRA) for name in (self._store.columns if self._store else ()) if EXTRA in name]

    def clear(self) -> None:
        """Forget every sample, and their shape."""
        self._store, self._masked, self._uncounted, self._offered = None, None, None, 0
        self._tallies = {name: torch.zeros_like(tally) for name, tally in self._tallies.items()}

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
        counters = limit, self._offered, self._seed, self._draws, self._updates
        state = {name: torch.tensor(value) for name, value in zip(_COUNTERS, counters, strict=True)}
        state |= {name: tally.clone() for name, tally in self._tallies.items()}
        if self._store is not None:
            columns = {"scores": self._store.scores, **self._store.columns}
            state |= {"labels": labels, **{name: column[: len(labels)].clone() for name, column in columns.items()}}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue from `state_dict`, which may come from another device. A refused state changes nothing."""
        try:
            limit, offered, seed, draws, updates = (int(state[name]) for name in _COUNTERS)
            tallies = {name: state[name].clone() for name in self._tallies}
            contents = [state[name] for name in ("samples", "labels", "scores") if offered or "samples" in state]
        except KeyError as missing:
            raise ValueError(f"this is not a sampler's state, or not this kind's: it has no {missing}") from None
        if (stated := None if limit < 0 else limit) != self._limit:
            raise ValueError(f"the state is of a memory with capacity {stated}, not {self._limit}")

        store, label_dtype = None, torch.int64
        if contents:
            samples, labels, scores = contents
            held = self._kept_of(offered)
            columns = {"samples": samples} | {name: state[name] for name in state if name.startswith(EXTRA)}
            for name, values in columns.items():
                check(f"the state's {name}", values, (values.dtype,), held, *values.shape[1:])
            check("the state's labels", labels, INTEGERS, held)
            check("the state's scores", scores, (torch.float32,), held)
            store, label_dtype = self._new_store(columns, held), labels.dtype
            store.labels[:held], store.scores[:held] = labels, scores
            for name, values in columns.items():
                store.columns[name][:held] = values
        self._store, self._label_dtype, self._masked, self._uncounted = store, label_dtype, None, None
        self._offered, self._seed, self._draws, self._updates, self._tallies = offered, seed, draws, updates, tallies

    def _filled_store(self) -> SlotStore:
        if self._store is None:
            raise ValueError("the memory is empty: call update first, or test with `if sampler:`")
        return self._store

    @torch.inference_mode(False)
    def _tally(self, name: str, device: torch.device) -> Tensor:
        # A copy, since one made in inference mode could not be updated outside it.
        self._tallies[name] = self._tallies[name].to(device, copy=True)
        return self._tallies[name]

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

    def _new_store(self, columns: Columns, least: int = 0) -> SlotStore:
        device, bounded = self._device or self._default_device(columns["samples"]), self._limit is not None
        store = SlotStore(self._limit or least, device, limit=self._limit if bounded else MAX_CAPACITY)
        for name, values in columns.items():
            store.add_column(name, values.shape[1:], values.dtype)
        return store

    def _generator(self, device: torch.device, *counters: int) -> torch.Generator:
        """For one use. Its state is a few integers, which unlike PyTorch's can move between devices."""
        return torch.Generator(device).manual_seed(self._seed_for(*counters))

    def _seed_for(self, *counters: int) -> int:
        return hash((self._seed, *counters))

    def _report_masked(self) -> None:
        masked, self._masked = 0 if self._masked is None else int(self._masked), None
        if masked:
            self._count_offers()
            self._offered -= masked
            self._store = self._store if self._offered else None
            raise ValueError(
                f"update dropped {masked} sample(s) whose label was negative or beyond the model's classes"
            )
