"""NLOCL's separation: split a batch at its mean loss, and keep the surest samples of each side."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Unpack

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.ops.checks import check, check_count
from nlcl_fast.samplers.base import check_capacity
from nlcl_fast.samplers.memory import Memory, Placement
from nlcl_fast.samplers.scoring import ScoringSampler, Transform, Views, as_it_is, in_parts
from nlcl_fast.samplers.store import EMPTY, Columns, SlotStore

Picks = Literal["balanced", "lowest", "random"]
"""The clean samples that are stored: the lowest losses of each class, the lowest of all, or any of each class."""

_SCORED_AT_ONCE = 128


class Side(NamedTuple):
    """The clean or the noisy side of a batch."""

    members: Tensor
    """Boolean."""
    picked: Tensor
    """Boolean: the members that are offered to this side's replay buffer."""
    scores: Tensor
    """Lower is surer to belong here."""

    def admit(self, store: SlotStore, labels: Tensor, columns: Columns) -> Tensor:
        return store.admit(labels, self.scores, columns, wanted=self.picked)


@dataclass(frozen=True)
class NLOCLPolicy:
    """Eqs. 4 to 6, shared by the sampler and the `nlocl` method."""

    keep_clean: int
    keep_noisy: int
    threshold: float | None = None
    picks: Picks = "balanced"

    def capacities(self, total: int | None) -> tuple[int | None, int | None]:
        """The two buffers share a limit in the proportion in which they are filled."""
        if total is None:
            return None, None
        noisy = total * self.keep_noisy // (self.keep_clean + self.keep_noisy)
        return total - noisy, noisy

    def separate(self, losses: Tensor, labels: Tensor, generator: torch.Generator | None = None) -> tuple[Side, Side]:
        """The clean side and the noisy one. A sample whose loss is NaN is on neither."""
        # Negated, so that a loss equal to the mean is clean: otherwise a batch of one would never be.
        fits, threshold = -losses, None if self.threshold is None else -self.threshold
        noisy, noisiest, _ = ops.mean_split(fits.nan_to_num(-torch.inf), self.keep_noisy, 0, threshold=threshold)
        known = losses.isfinite()
        clean = known & ~noisy

        groups = (torch.zeros_like(labels) if self.picks == "lowest" else labels).where(clean, EMPTY)
        ranks = torch.rand(len(labels), device=labels.device, generator=generator) if self.picks == "random" else losses
        # The indices are padded with -1, which lands on one place more.
        noisy_picks = noisy.new_zeros(len(noisy) + 1).index_fill_(0, noisiest, True)[:-1]
        return (
            Side(clean, ops.balanced_evict(groups, ranks, self.keep_clean, ties="score"), ranks),
            Side(noisy & known, noisy_picks & known, fits),
        )


class NLOCLSampler(ScoringSampler):
    """Two replay buffers: one of samples whose labels look right, and one of samples whose labels look wrong.

    Each batch is split at its mean masked squared error, and the surest of each side are stored. `sample`, `len` and
    `labels` are those of the clean part, and `noisy` has the same three. In a full part, the largest class loses its
    least sure sample. The model runs in evaluation mode, and is left as it was found.

    Args:
        model: Any module that maps a batch to `[batch, classes]` logits.
        capacity: The most samples to hold in both parts, shared as `keep_clean` to `keep_noisy`. None is the paper's
            unbounded replay.
        keep_clean: The most samples that the clean part takes from one batch, evenly by class: the paper's N1.
        keep_noisy: The same for the noisy part: N2.
        threshold: Where to split, in place of the mean. The loss lies between 0 and 1.
        transform: From a stored batch to the model's input, so that uint8 can be stored.
        views: As for `NTDSampler`; the loss is their mean. By default, each sample is scored as it is.
        graph: On a GPU, replay the scoring as a CUDA graph, as for `NTDSampler`.

    Attributes:
        noisy: The noisy part.
        last_clean: Boolean: which samples of the last batch were on the clean side.
    """

    _picks: Picks = "balanced"

    def __init__(
        self,
        model: nn.Module,
        capacity: int | None = 500,
        *,
        keep_clean: int = 25,
        keep_noisy: int = 50,
        threshold: float | None = None,
        transform: Transform | None = None,
        views: Views | None = None,
        graph: bool = False,
        **placement: Unpack[Placement],
    ) -> None:
        check_count("keep_clean", keep_clean, 1)
        check_count("keep_noisy", keep_noisy)
        self._policy = NLOCLPolicy(keep_clean, keep_noisy, threshold, self._picks)
        super().__init__(model, capacity, transform, as_it_is if views is None else views, graph, **placement)
        self.noisy = self._new_noisy_part(self._device)
        self.last_clean = torch.zeros(0, dtype=torch.bool)
        self._seen = torch.zeros(0, dtype=torch.bool)

    def _checked(self, capacity: int | None) -> int | None:
        return self._policy.capacities(None if capacity is None else check_capacity(capacity))[0]

    def _new_noisy_part(self, device: torch.device | None) -> Memory:
        return Memory(self._policy.capacities(self.capacity)[1], device, self._seed + 1, self._peers.wanted)

    @property
    def clean(self) -> Memory:
        """The clean part, which is the sampler itself."""
        return self

    def update(self, x: Tensor, y: Tensor, **extras: Tensor) -> None:
        super().update(x, y, **extras)
        # Of all processes' samples, these. An empty batch is not split.
        first = sum(self._peers.exchange(len(x))[: self._peers.rank])
        self.last_clean = self.last_clean[first : first + len(x)]

    def clear(self) -> None:
        super().clear()
        self.noisy.clear()

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.masked_mse(logits, labels, self._seen)

    def _admit(self, store: SlotStore, y: Tensor, columns: Columns) -> Tensor:
        logits = in_parts(self._scorer, columns["samples"], _SCORED_AT_ONCE)
        views, _, classes = logits.shape
        labels = self._screen(y, classes, store.device)
        safe, bad = labels.clamp(min=0), labels < 0

        arriving = torch.zeros(classes + 1, dtype=torch.bool, device=store.device).index_fill_(
            0, labels.clamp(min=-1), True
        )
        # A model may have gained classes since the last batch.
        self._seen = arriving[:-1] | nn.functional.pad(self._seen.to(store.device), (0, classes - len(self._seen)))
        losses = self._losses(logits.flatten(0, 1), safe.repeat(views)).view(views, -1).mean(0)
        clean, noisy = self._policy.separate(losses.float().masked_fill(bad, torch.nan), labels)

        noisy_store = self.noisy._store or self.noisy._new_store(columns)
        for side, part in (clean, store), (noisy, noisy_store):
            part.reserve(len(y))
            side.admit(part, labels, columns)
        self.noisy._record(noisy_store, y.dtype, noisy.picked.sum())
        self.last_clean = clean.members
        return (clean.picked | bad).sum()

    def state_dict(self) -> dict[str, Tensor]:
        noisy = {f"noisy.{name}": value for name, value in self.noisy.state_dict().items()}
        return super().state_dict() | noisy | {"seen": self._seen.clone()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if "seen" not in state:
            raise ValueError("this is not a sampler's state, or not an NLOCLSampler's: it has no 'seen'")
        check("the state's seen", state["seen"], (torch.bool,), "classes")
        limits = [int(state.get(name, -1)) for name in ("capacity", "noisy.capacity")]
        if (capacity := sum(limits) if min(limits) >= 0 else None) != self.capacity:
            raise ValueError(f"the state is of a memory with capacity {capacity}, not {self.capacity}")

        noisy = self._new_noisy_part(self._device or self._default_device(state["seen"]))
        noisy.load_state_dict({name.removeprefix("noisy."): state[name] for name in state if name.startswith("noisy.")})
        super().load_state_dict(state)
        vars(self.noisy).update(vars(noisy))
        self._seen = state["seen"].clone()
