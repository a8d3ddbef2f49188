"""sift: learn the true class under a flat prior, while the loss explains label noise and drift."""

import math
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.engine import MovingAverage, Muon, split_hidden
from nlcl_fast.engine.runtime import Optimiser
from nlcl_fast.methods.base import MAX_BATCH, Settings, Setup, Stepwise
from nlcl_fast.methods.views import VectorViews
from nlcl_fast.models.discriminant import Discriminant
from nlcl_fast.models.heads import classifier
from nlcl_fast.models.vectors import Shallow
from nlcl_fast.samplers import SlotStore

PURITY_CAP = 0.9
"""Above this a sample is clean enough, and recency decides. Keeping only the easiest samples costs accuracy."""
AGE_PENALTY_PER_STEP, MOST_AGE_PENALTY = 1e-4, 0.3
BELIEF_RATE = 0.1
MEMORY_WEIGHT = 2.0
EVEN_ENOUGH = 0.9
"""A median label this near an even share is no background: the classes are simply all there."""
STEPS_BETWEEN_SOLVING = 4


class SiftSettings(Settings, frozen=True):
    first_batch: int | None = Field(None, gt=0)
    replay: int = Field(64, gt=0, le=MAX_BATCH)
    lr: float = Field(0.004, gt=0)
    adam_lr: float = Field(0.001, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    adam_decay: float = Field(0.0, ge=0)
    strength: float = Field(1.0, ge=0, le=2)
    trust: float | None = Field(None, gt=0, lt=1)
    prior_mix: float = Field(0.2, ge=0, le=1)
    flatten: float = Field(0.2, ge=0)
    noise_floor: bool = True

    def batch_after(self, offered: int) -> int:
        """From `first_batch`, it doubles as the stream does: a short stream needs many steps, and a long one speed."""
        return min(max(self.first_batch or self.batch, 1 << (offered // 64).bit_length()), self.batch)


class Sift(Stepwise[SiftSettings]):
    settings_type = SiftSettings
    vector_model = "shallow"
    defaults_for: ClassVar = {
        "pretrained": {"lr": 5e-5},
        "vectors": {"first_batch": 8, "batch": 256, "strength": 0.5, "prior_mix": 0.5},
        "shallow": {"lr": 0.015, "adam_lr": 0.004, "adam_decay": 5.0, "flatten": 0.05},
    }
    saved = *Stepwise.saved, "teacher", "optimisers", "prior", "steps", "discriminant", "unsolved"

    def __init__(self, setup: Setup, settings: SiftSettings) -> None:
        super().__init__(setup, settings)
        self.teacher = MovingAverage(self.model)
        self.predictor = self.teacher.model
        self.discriminant, self.unsolved = None, STEPS_BETWEEN_SOLVING
        if isinstance(self.model, Shallow) and isinstance(self.views, VectorViews):
            self.discriminant = Discriminant(self.model.solved.in_features, self.classes).to(self.device)
            self.predictor.solved = self.model.solved  # An average of it would only lag.
        self.optimisers = self._fine_tuners() if setup.pretrained else self._optimisers()
        self.steps = torch.zeros((), dtype=torch.int64, device=self.device)

        self.prior = ~self.unknown / self.known
        self.present, self.plain_noise = torch.zeros_like(self.prior), self.prior.new_zeros(4, self.classes)
        self.assumed_trust, self.prior_rate, self.even_share = self.prior.new_zeros(3)
        self.median_rank = torch.zeros(1, dtype=torch.int64, device=self.device)
        self._suit_the_classes()

        self.memory.add_column("belief", (), torch.float32)
        self.memory.add_column("log_odds", (), torch.float32)
        reviews = min(self.memory.capacity, max(16, self.memory.capacity // 64))
        self._review_offsets = torch.arange(reviews, device=self.device)

    def _optimisers(self) -> list[Optimiser]:
        hidden, others = split_hidden(self.model)
        muon = Muon(hidden, self.settings.lr, self.settings.weight_decay, self.engine.dtype)
        return [muon, self.engine.adam(others, self.settings.adam_lr, self.settings.adam_decay)] if others else [muon]

    def _fine_tuners(self) -> list[Optimiser]:
        """Muon's steps are all of one size, which would undo what the layers have learned."""
        head, trained = (
            set(classifier(self.model).parameters()),
            [p for p in self.model.parameters() if p.requires_grad],
        )
        groups = (
            ([p for p in trained if p not in head], self.settings.lr),
            ([p for p in trained if p in head], self.settings.adam_lr),
        )
        return [self.engine.adam(parameters, lr) for parameters, lr in groups if parameters]

    def know(self, classes: int) -> None:
        self.prior *= self.known / classes
        self.prior[self.known : classes] = 1 / classes
        self.unsolved = STEPS_BETWEEN_SOLVING
        super().know(classes)
        self._suit_the_classes()

    def _suit_the_classes(self) -> None:
        """All in place, so that a new class needs no new graph."""
        # With fewer than five classes, 0.6 would be too close to chance.
        self.assumed_trust.fill_(self.settings.trust or max(0.6, (1 + 1 / max(self.known, 2)) / 2))
        self.prior_rate.fill_(0.03 * min(1, math.sqrt(10 / self.known)))
        self.even_share.fill_(1 / self.known)
        self.median_rank.fill_(self.known // 2)
        self.present.copy_(~self.unknown)
        self.plain_noise.copy_(ops.noise_matrix(self.assumed_trust, self.present))

    def trust(self, store: SlotStore, slots: Tensor) -> None:
        store.columns["log_odds"][slots] = torch.inf

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        super().learn(x, y, positions)
        if self.discriminant and isinstance(self.model, Shallow) and isinstance(self.views, VectorViews):
            # After the step, so that arrivals are scored and trained on before they have a say in it.
            self.discriminant.observe(x, y, self.views.statistics, self.offered)
            self.unsolved += 1
            if self.unsolved >= STEPS_BETWEEN_SOLVING or len(x) < self.settings.batch_after(self.offered):
                self.unsolved = 0
                weight, bias = self.discriminant.solve(self.views.statistics)
                self.model.solved.load_state_dict({"weight": weight, "bias": bias})

    def step_arguments(self, arriving: int) -> tuple[int]:
        return (min(self.settings.replay, self.offered + arriving, self.memory.capacity),)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int) -> None:
        rate = self.prior_rate * min(max(len(y) / 16, 1), 16)
        self.prior.mul_(1 - rate).index_add_(0, y, (rate / len(y)).expand(len(y)))
        stream_noise = self._floored_noise() if self.settings.noise_floor else self.plain_noise
        rows = self._sift(x, y, positions, stream_noise)
        self._train(rows, y, replayed, stream_noise)
        self.teacher.update((9 / (10 + self.steps)).clamp(min=0.005))
        self.steps += 1

    def _floored_noise(self) -> Tensor:
        """A label that arrives no more often than the background is probably wrong: its class is hardly present."""
        floor = self.prior.sort(descending=True).values[self.median_rank]
        presence = (self.prior - floor).maximum(0.01 * self.even_share) * self.present
        level = floor / self.even_share
        blend = torch.minimum(level, EVEN_ENOUGH - level).div(0.2).clamp(0, 1)
        return ops.noise_matrix(self.assumed_trust, presence, blend)

    def _sift(self, x: Tensor, y: Tensor, positions: Tensor, stream_noise: Tensor) -> Tensor:
        """Score the arrivals and the next few slots, admit and evict, and return the rows where the arrivals landed."""
        memory, arriving = self.memory, len(x)
        belief, log_odds = memory.columns["belief"], memory.columns["log_odds"]
        reviewed = (self.steps * len(self._review_offsets) + self._review_offsets) % memory.capacity
        labels = torch.cat([y, memory.labels[reviewed].clamp(min=0)])
        believed = self._teacher_probabilities(torch.cat([x, self.samples[reviewed]])).gather(1, labels[:, None])[:, 0]
        belief.index_copy_(0, reviewed, belief[reviewed].lerp(believed[arriving:], BELIEF_RATE))

        age = (positions[0] - self.positions) * (AGE_PENALTY_PER_STEP / self.settings.batch)
        memory.scores.copy_((age.clamp(max=MOST_AGE_PENALTY) - _capped_purity(belief, log_odds))[: memory.capacity])

        # The odds of each label against an average other class, before its sample is looked at.
        own = ops.noise_rows(stream_noise, y).gather(1, y[:, None])[:, 0]
        fresh_log_odds = own.logit(1e-6) + (1 / self.even_share - 1).clamp(min=1).log()
        columns = {"samples": x, "positions": positions, "belief": believed[:arriving], "log_odds": fresh_log_odds}
        return memory.admit(y, -_capped_purity(columns["belief"], columns["log_odds"]), columns, ties="score")

    def _teacher_probabilities(self, samples: Tensor) -> Tensor:
        logits = self.view_logits(self.views.mirrored_inputs(samples))
        return logits.softmax(2, torch.float32).mean(0)

    def _train(self, rows: Tensor, y: Tensor, replayed: int, stream_noise: Tensor) -> None:
        """One step on two views of each arrival, and on one view of each of a class-balanced draw from memory."""
        settings, generator = self.settings, self.engine.generator
        class_sizes = self.memory.class_sizes(self.classes)
        slots = self.memory.draw(replayed, generator, rarity=class_sizes[self.memory.labels.clamp(min=0)])
        index = torch.cat([rows, rows, slots])
        logits = self.logits(self.views.jittered_inputs(self.samples, index, settings.strength))

        remembered = class_sizes.sign()
        prior = self.prior.lerp(remembered / remembered.sum(), settings.prior_mix) + 1e-4 * self.present
        # Flattening is one mean over all rows, whatever weight each part of the loss has.
        flatten = settings.flatten / len(index)
        fresh, old = logits.split([2 * len(y), replayed])
        stream_loss = ops.sift_loss(fresh, torch.cat([y, y]), prior, stream_noise, flatten=flatten * len(fresh))
        memory_loss = ops.sift_loss(
            old, self.memory.labels[slots], prior, self.plain_noise, flatten=flatten * replayed / MEMORY_WEIGHT
        )
        self.engine.descend(stream_loss + MEMORY_WEIGHT * memory_loss, *self.optimisers)


def _capped_purity(belief: Tensor, log_odds: Tensor) -> Tensor:
    """The chance that a label is right, from the teacher's probability of it and its prior odds."""
    return (belief.logit(1e-6) + log_odds).sigmoid().clamp(max=PURITY_CAP)
