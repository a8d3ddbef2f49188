"""PuriDivER: a memory that is pure and diverse, learned as clean, relabelled and unlabelled samples."""

from typing import ClassVar

import torch
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.methods.rehearsing import Rehearsing, RehearsingSettings
from nlcl_fast.methods.settings import Length
from nlcl_fast.methods.setup import Setup
from nlcl_fast.models.heads import Embedded
from nlcl_fast.samplers.mixtures import lower_gaussian
from nlcl_fast.samplers.puridiver import impurity, relevant_features

_SMALLEST_GROUP = 3


class PuriDivERSettings(RehearsingSettings, frozen=True):
    plain_epochs: Length = 10


class PuriDivER(Rehearsing[PuriDivERSettings]):
    settings_type = PuriDivERSettings
    embeds = True
    defaults_for: ClassVar = Rehearsing.defaults_for | {"cifar100": {"plain_epochs": 30}}

    def __init__(self, setup: Setup, settings: PuriDivERSettings) -> None:
        super().__init__(setup, settings)
        self._embedded = Embedded(self.model)
        self._graphed_split = self.engine.graphed(self.split)
        self._split_step = self.training_step(self._train_on_groups)

    def step_arguments(self, arriving: int) -> tuple[int, bool]:
        return self.replayed(), self.offered + arriving > self.memory.capacity

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int, evicts: bool) -> None:
        memory, loss = self.memory, self.train_on(*self.with_replay(x, y, replayed))
        scores = torch.zeros(memory.capacity + len(x), device=self.device)
        if evicts:
            logits, features = self.outputs(self._embedded, memory.pooled(x))
            relevant = relevant_features(self.model, ~self.unknown)
            scores = impurity(self.masked(logits), features, torch.cat([memory.labels, y]), relevant, loss)
        memory.contest(y, scores, {"samples": x, "positions": positions}, balanced=True)

    def split(self, stored: int) -> tuple[Tensor, Tensor]:
        """Each slot's chance of being clean, and whether the model is confident of it, compared with the unclean."""
        logits, labels = self.predict(self.samples[:stored]), self.memory.labels[:stored]
        chances = lower_gaussian(ops.tta_loss(logits[None], labels), labels >= 0)
        return chances, lower_gaussian(1 - logits.softmax(1, torch.float32).amax(1), chances <= 0.5) > 0.5

    def rehearse(self, epoch: int) -> None:
        if epoch < self.settings.plain_epochs:
            return super().rehearse(epoch)
        chances, confident = self._graphed_split(self.stored)
        clean, others = ((chances > 0.5) == side for side in (True, False))
        if min(group.sum() for group in (clean, others & confident, others & ~confident)) < _SMALLEST_GROUP:
            return super().rehearse(epoch)

        self.restart_at(epoch)
        chances, confident, clean, others = (
            chances.clone(),
            confident.clone(),
            *(g.nonzero()[:, 0] for g in (clean, others)),
        )
        steps = -(-len(clean) // self.settings.batch)
        sizes = min(len(clean), self.settings.batch), max(round(len(others) / steps), 1)
        for slots, doubted in zip(
            self.cycled(clean, steps, sizes[0]), self.cycled(others, steps, sizes[1]), strict=True
        ):
            self._split_step(slots, doubted, chances, confident)
        return None

    def _train_on_groups(self, clean: Tensor, doubted: Tensor, chances: Tensor, confident: Tensor) -> None:
        views, labels = self.views, self.memory.labels
        mixed, targets = views.cutmix(
            views.strong(self.samples, clean), labels[clean], self.classes, self.settings.cutmix
        )
        pairs = torch.cat([views.strong(self.samples, doubted), views.weak(self.samples, doubted)])
        logits = self.logits(torch.cat([mixed, views.inputs(pairs)]))
        self.engine.descend(
            self.group_loss(logits, targets, labels[doubted], chances[doubted], confident[doubted]), self.optimiser
        )

    def group_loss(self, logits: Tensor, targets: Tensor, labels: Tensor, chances: Tensor, confident: Tensor) -> Tensor:
        """`logits` are of the clean samples, then of strong views of the others, then of weak views of those."""
        clean, strong, weak = logits.float().split([len(targets), len(labels), len(labels)])
        relabelled = weak.detach().softmax(1).lerp(self.one_hot(labels), chances[:, None]) * confident[:, None]
        labelled = ops.soft_label_loss(torch.cat([clean, strong]), torch.cat([targets, relabelled]), reduction="sum")
        gaps = strong.nan_to_num(neginf=0) - weak.nan_to_num(neginf=0)
        unlabelled = (gaps.square().sum(1) * ~confident).sum() / (~self.unknown).sum()
        return (labelled + unlabelled) / (len(targets) + len(labels))
