"""sift: learn the true class under a flat prior, while the loss explains label noise and drift."""

import math

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.engine import MovingAverage, Muon, split_hidden
from nlcl_fast.methods.base import MAX_BATCH, Settings, Setup, Stepwise

PURITY_CAP = 0.9
"""Above this a sample is clean enough, and recency decides. Keeping only the easiest samples costs accuracy."""
AGE_PENALTY_PER_STEP, MOST_AGE_PENALTY = 1e-4, 0.3
EVIDENCE_RATE = 0.1
MEMORY_WEIGHT = 2.0


class SiftSettings(Settings, frozen=True):
    replay: int = Field(64, gt=0, le=MAX_BATCH)
    lr: float = Field(0.004, gt=0)
    adam_lr: float = Field(0.001, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    strength: float = Field(1.0, ge=0, le=2)
    trust: float | None = Field(None, gt=0, lt=1)
    prior_mix: float = Field(0.2, ge=0, le=1)
    flatten: float = Field(0.2, ge=0)
    noise_floor: bool = True


class Sift(Stepwise[SiftSettings]):
    settings_type = SiftSettings

    def __init__(self, setup: Setup, settings: SiftSettings) -> None:
        super().__init__(setup, settings)
        self.teacher = MovingAverage(self.model)
        self.predictor = self.teacher.model
        hidden, others = split_hidden(self.model)
        self.optimisers = (
            Muon(hidden, settings.lr, settings.weight_decay, self.engine.dtype),
            self.engine.adam(others, settings.adam_lr),
        )

        # With fewer than five classes, 0.6 would be too close to chance.
        self.trust = settings.trust or max(0.6, (1 + 1 / self.classes) / 2)
        self.prior = torch.full((self.classes,), 1 / self.classes, device=self.device)
        self.prior_rate = 0.03 * min(1, math.sqrt(10 / self.classes))
        self.plain_noise = ops.noise_matrix(self.trust, torch.ones_like(self.prior))
        self.steps = torch.zeros((), dtype=torch.int64, device=self.device)

        self.noise_rows = self.memory.add_column("noise_rows", (self.classes,), torch.float32)
        self.evidence = self.memory.add_column("evidence", (2,), torch.float32)
        reviews = min(self.memory.capacity, max(16, min(self.memory.capacity // 64, 64)))
        self._review_offsets = torch.arange(reviews, device=self.device)

    def step_arguments(self, arriving: int) -> tuple[int]:
        return (min(self.settings.replay, self.offered + arriving, self.memory.capacity),)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int) -> None:
        self.prior.mul_(1 - self.prior_rate).index_add_(0, y, self.prior.new_full(y.shape, self.prior_rate / len(y)))
        stream_noise = self._floored_noise() if self.settings.noise_floor else self.plain_noise
        rows = self._sift(x, y, positions, stream_noise)
        self._train(rows, y, replayed, stream_noise)
        self.teacher.update((9 / (10 + self.steps)).clamp(min=0.005))
        self.steps += 1

    def _floored_noise(self) -> Tensor:
        """A label that arrives no more often than the background is probably wrong: its class is hardly present."""
        floor = self.prior.sort().values[(self.classes - 1) // 2]
        presence = (self.prior - floor).clamp(min=0.01 / self.classes)
        return ops.noise_matrix(self.trust, presence, (floor * (self.classes / 0.2)).clamp(max=1))

    def _sift(self, x: Tensor, y: Tensor, positions: Tensor, stream_noise: Tensor) -> Tensor:
        """Score the arrivals and the next few slots, admit and evict, and return the rows where the arrivals landed."""
        memory, arriving = self.memory, len(x)
        reviewed = (self.steps * len(self._review_offsets) + self._review_offsets) % memory.capacity
        labels = torch.cat([y, memory.labels[reviewed].clamp(min=0)])
        noise_rows = torch.cat([ops.noise_rows(stream_noise, y), self.noise_rows[reviewed]])

        # Purity is the label's part of the whole evidence. Both are linear in the probabilities, so they are averaged.
        weighted = self._teacher_probabilities(torch.cat([x, self.samples[reviewed]])) * noise_rows
        evidence = torch.cat([weighted.gather(1, labels[:, None]), weighted.sum(1, keepdim=True)], 1)
        self.evidence.index_copy_(0, reviewed, self.evidence[reviewed].lerp(evidence[arriving:], EVIDENCE_RATE))

        age = (positions[0] - self.positions) * (AGE_PENALTY_PER_STEP / self.settings.batch)
        memory.scores.copy_((age.clamp(max=MOST_AGE_PENALTY) - _capped_purity(self.evidence))[: memory.capacity])
        fresh = evidence[:arriving]
        columns = {"samples": x, "positions": positions, "evidence": fresh, "noise_rows": noise_rows[:arriving]}
        return memory.admit(y, -_capped_purity(fresh), columns, ties="score")

    def _teacher_probabilities(self, pictures: Tensor) -> Tensor:
        logits = self.view_logits(self.views.mirrored_inputs(pictures))
        return logits.softmax(2, torch.float32).mean(0)

    def _train(self, rows: Tensor, y: Tensor, replayed: int, stream_noise: Tensor) -> None:
        """One step on two views of each arrival, and on one view of each of a class-balanced draw from memory."""
        settings, generator = self.settings, self.engine.generator
        class_sizes = self.memory.class_sizes(self.classes)
        slots = self.memory.draw(replayed, generator, rarity=class_sizes[self.memory.labels.clamp(min=0)])
        index = torch.cat([rows, rows, slots])
        logits = self.engine.forward(self.model, self.views.jittered_inputs(self.samples, index, settings.strength))

        remembered = class_sizes.sign()
        prior = self.prior.lerp(remembered / remembered.sum(), settings.prior_mix) + 1e-4
        # Flattening is one mean over all rows, whatever weight each part of the loss has.
        flatten = settings.flatten / len(index)
        fresh, old = logits.split([2 * len(y), replayed])
        stream_loss = ops.sift_loss(fresh, torch.cat([y, y]), prior, stream_noise, flatten=flatten * len(fresh))
        memory_loss = ops.sift_loss(
            old, self.memory.labels[slots], prior, self.plain_noise, flatten=flatten * replayed / MEMORY_WEIGHT
        )
        self.engine.descend(stream_loss + MEMORY_WEIGHT * memory_loss, *self.optimisers)


def _capped_purity(evidence: Tensor) -> Tensor:
    return (evidence[:, 0] / evidence[:, 1]).clamp(max=PURITY_CAP)
