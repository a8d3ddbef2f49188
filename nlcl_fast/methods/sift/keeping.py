"""Which samples sift keeps: those that are clean enough and, of these, mostly recent ones."""

import torch
from torch import Tensor

from nlcl_fast.ops.tensors import pick
from nlcl_fast.samplers import SlotStore

EARLY_PENALTY, EARLY_SHARE = 0.1, 1 / 8
"""For samples from this first share of the stream so far, which a teacher that knew much less has judged."""
AGE_PENALTY_PER_STEP, MOST_AGE_PENALTY = 2e-4, 0.3
PACE_POWER = 3
BELIEF_RATE = 0.1


class Keeper:
    """Each slot holds the teacher's `belief` in its label, and the `log_odds` that the label had on arrival."""

    def __init__(self, memory: SlotStore, batch: int, purity_cap: float) -> None:
        self._memory, self._batch, self._purity_cap = memory, batch, purity_cap
        memory.add_column("belief", (), torch.float32)
        memory.add_column("log_odds", (), torch.float32)
        reviews = min(memory.capacity, max(16, memory.capacity // 64))
        self._review_offsets = torch.arange(reviews, device=memory.device)

    def due(self, step: Tensor) -> Tensor:
        """The slots whose turn it is to be scored again."""
        return (step * len(self._review_offsets) + self._review_offsets) % self._memory.capacity

    def review(self, slots: Tensor, probabilities: Tensor, now: Tensor) -> None:
        """Lower the belief in these slots' labels toward the teacher's, and bring every priority up to date.

        It never rises: the teacher comes to believe any label that it has been trained on.
        """
        memory = self._memory
        belief, log_odds, positions = (memory.columns[name] for name in ("belief", "log_odds", "positions"))
        believed = pick(probabilities, memory.labels[slots].clamp(min=0))
        held = belief[slots]
        belief.index_copy_(0, slots, held.lerp(believed.minimum(held), BELIEF_RATE))
        age = (now - positions) * (AGE_PENALTY_PER_STEP / self._batch) * _pace(positions)
        early = (1 - positions / (EARLY_SHARE * now + 1)).clamp(min=0)
        scores = age.add(early, alpha=EARLY_PENALTY).clamp(max=MOST_AGE_PENALTY) - self._capped_purity(belief, log_odds)
        memory.scores.copy_(scores[: memory.capacity])

    def admit(self, x: Tensor, y: Tensor, positions: Tensor, probabilities: Tensor, log_odds: Tensor) -> None:
        belief = pick(probabilities, y)
        columns = {"samples": x, "positions": positions, "belief": belief, "log_odds": log_odds}
        self._memory.admit(y, -self._capped_purity(belief, log_odds), columns, ties="score")

    def trust(self, slots: Tensor) -> None:
        self._memory.columns["log_odds"][slots] = torch.inf

    def _capped_purity(self, belief: Tensor, log_odds: Tensor) -> Tensor:
        """The chance that a label is right. Above the cap age decides: keeping only easy samples costs accuracy."""
        return (belief.logit(1e-6) + log_odds).sigmoid().clamp(max=self._purity_cap)


def _pace(positions: Tensor) -> Tensor:
    """How fast each sample ages: a hash, from 0 to 1. Some age slowly, so that no burst can take a whole class."""
    return (positions * 40_503 % 2**16 / 2**16) ** PACE_POWER
