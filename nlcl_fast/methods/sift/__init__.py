"""sift: learn the true class under a flat prior, while the loss explains label noise and drift."""

from collections import defaultdict
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.engine import MovingAverage, Muon, split_hidden
from nlcl_fast.engine.runtime import Optimiser
from nlcl_fast.methods.settings import Batch, Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.methods.sift.discriminant import Discriminant
from nlcl_fast.methods.sift.labels import LabelModel
from nlcl_fast.methods.stepwise import Stepwise
from nlcl_fast.methods.views import VectorViews
from nlcl_fast.models.heads import classifier
from nlcl_fast.models.vectors import Shallow
from nlcl_fast.samplers import SlotStore

PURITY_CAP = 0.9
"""Above this a sample is clean enough, and recency decides. Keeping only the easiest samples costs accuracy."""
AGE_PENALTY_PER_STEP, MOST_AGE_PENALTY = 1e-4, 0.3
BELIEF_RATE = 0.1
MEMORY_WEIGHT = 2.0


class SiftSettings(Settings, frozen=True):
    first_batch: int | None = Field(None, gt=0)
    replay: Batch = 64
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
    scores_arrivals = True
    defaults_for: ClassVar = {
        "pretrained": {"lr": 2e-4},
        "demo": {"batch": 8},
        "vectors": {"first_batch": 8, "batch": 256, "strength": 0.5, "prior_mix": 0.5},
        "linear": {"lr": 0.015, "adam_lr": 0.02},
        "own module": {"lr": 0.015, "adam_lr": 0.02},
        "shallow": {"lr": 0.015, "adam_lr": 0.004, "adam_decay": 5.0, "flatten": 0.05},
        "shallow, wide": {"first_batch": 64},  # The discriminant does the work, and it needs no steps.
    }
    saved = *Stepwise.saved, "teacher", "optimisers", "labels", "steps", "discriminant"

    def __init__(self, setup: Setup, settings: SiftSettings) -> None:
        super().__init__(setup, settings)
        self.teacher = MovingAverage(self.model)
        self.predictor = self.teacher.model
        self.optimisers = self._fine_tuners() if setup.pretrained else self._optimisers()
        self.labels = LabelModel(self.classes, self.known, settings.trust, self.device)
        self.steps = torch.zeros((), dtype=torch.int64, device=self.device)

        self.discriminant = None
        if isinstance(self.model, Shallow) and isinstance(self.views, VectorViews):
            self.discriminant = Discriminant(self.model.solved, self.views.statistics)
            self.predictor.solved = self.model.solved  # An average of it would only lag.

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
        head = set(classifier(self.model).parameters())
        groups = defaultdict(list)
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                groups[self.settings.adam_lr if parameter in head else self.settings.lr].append(parameter)
        return [self.engine.adam(parameters, lr) for lr, parameters in groups.items()]

    def know(self, classes: int) -> None:
        super().know(classes)
        self.labels.know(classes)
        if self.discriminant:
            self.discriminant.hurry()

    def trust(self, store: SlotStore, slots: Tensor) -> None:
        store.columns["log_odds"][slots] = torch.inf

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> Tensor | None:
        logits = super().learn(x, y, positions)
        # After the step, so that arrivals are scored and trained on before they have a say in it.
        if self.discriminant and isinstance(self.views, VectorViews):
            if len(x) < self.settings.batch_after(self.offered):  # Flushed, so a prediction is likely to follow.
                self.discriminant.hurry()
            self.discriminant.observe(self.views.observed, y, self.offered)
        return logits

    def step_arguments(self, arriving: int) -> tuple[int]:
        return (min(self.settings.replay, self.offered + arriving, self.memory.capacity),)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int) -> Tensor:
        self.labels.observe(y)
        stream_noise = self.labels.floored_noise() if self.settings.noise_floor else self.labels.plain_noise
        rows, probabilities = self._sift(x, y, positions, stream_noise)
        self._train(rows, y, replayed, stream_noise)
        self.teacher.update((9 / (10 + self.steps)).clamp(min=0.005))
        self.steps += 1
        return probabilities.log()

    def _sift(self, x: Tensor, y: Tensor, positions: Tensor, stream_noise: Tensor) -> tuple[Tensor, Tensor]:
        """Score the arrivals and the next few slots, admit and evict. Returns the arrivals' rows and probabilities."""
        memory, arriving = self.memory, len(x)
        belief, log_odds = memory.columns["belief"], memory.columns["log_odds"]
        reviewed = (self.steps * len(self._review_offsets) + self._review_offsets) % memory.capacity
        labels = torch.cat([y, memory.labels[reviewed].clamp(min=0)])
        probabilities = self._teacher_probabilities(torch.cat([x, self.samples[reviewed]]))
        believed = probabilities.gather(1, labels[:, None])[:, 0]
        belief.index_copy_(0, reviewed, belief[reviewed].lerp(believed[arriving:], BELIEF_RATE))

        age = (positions[0] - self.positions) * (AGE_PENALTY_PER_STEP / self.settings.batch)
        memory.scores.copy_((age.clamp(max=MOST_AGE_PENALTY) - _capped_purity(belief, log_odds))[: memory.capacity])

        fresh_log_odds = self.labels.log_odds(stream_noise, y)
        columns = {"samples": x, "positions": positions, "belief": believed[:arriving], "log_odds": fresh_log_odds}
        rows = memory.admit(y, -_capped_purity(columns["belief"], columns["log_odds"]), columns, ties="score")
        return rows, probabilities[:arriving]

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

        prior = self.labels.mixed_prior(class_sizes, settings.prior_mix)
        # Flattening is one mean over all rows, whatever weight each part of the loss has.
        flatten = settings.flatten / len(index)
        fresh, old = logits.split([2 * len(y), replayed])
        stream_loss = ops.sift_loss(fresh, torch.cat([y, y]), prior, stream_noise, flatten=flatten * len(fresh))
        memory_loss = ops.sift_loss(
            old, self.memory.labels[slots], prior, self.labels.plain_noise, flatten=flatten * replayed / MEMORY_WEIGHT
        )
        self.engine.descend(stream_loss + MEMORY_WEIGHT * memory_loss, *self.optimisers)


def _capped_purity(belief: Tensor, log_odds: Tensor) -> Tensor:
    """The chance that a label is right, from the teacher's probability of it and its prior odds."""
    return (belief.logit(1e-6) + log_odds).sigmoid().clamp(max=PURITY_CAP)
