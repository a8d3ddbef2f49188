"""Noisy Test Debiasing: plain online learning, a memory of low-loss samples, and epochs over it after each task."""

import math
from collections.abc import Iterator

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.engine import NesterovSGD
from nlcl_fast.methods.base import Method, Settings, Setup
from nlcl_fast.models import MLP
from nlcl_fast.ops.augment.plans import crop_size
from nlcl_fast.samplers.ntd import NTDPolicy


class NTDSettings(Settings, frozen=True):
    online_lr: float = Field(0.001, gt=0)
    epochs: int = Field(255, ge=0)
    lr: float = Field(0.05, gt=0)
    least_lr: float = Field(5e-4, ge=0)
    weight_decay: float = Field(1e-4, ge=0)
    cutmix: float = Field(0.5, ge=0, le=1)
    mean_logits: bool = False
    rescore: bool = False


def restart_schedule(epoch: int, highest: float, lowest: float) -> float:
    """A cosine that restarts after 1, 2, 4, ... epochs."""
    period = 1 << (epoch + 1).bit_length() - 1
    return lowest + (highest - lowest) * (1 + math.cos(math.pi * (epoch + 1 - period) / period)) / 2


class NTD(Method[NTDSettings]):
    settings_type = NTDSettings
    gpu_model = "resnet18-ntd"
    knows_task_boundaries = True

    def __init__(self, setup: Setup, settings: NTDSettings) -> None:
        super().__init__(setup, settings)
        self.optimiser = NesterovSGD(self.model, momentum=0.9, weight_decay=settings.weight_decay)
        self.optimiser.set_lr(settings.online_lr)
        self.policy = NTDPolicy(self._crop_logits, settings.mean_logits, settings.rescore)
        self._past_first_task = False
        self._graphed_rehearsal = self.engine.graphed(self._rehearse)

    def step_arguments(self, arriving: int) -> tuple[int, int]:
        replayed = min(self.settings.batch, self.held) if self._past_first_task else 0
        return replayed, self.policy.stale(self.offered, arriving, self.memory.capacity)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int, stale: int) -> None:
        if replayed:
            slots = self.memory.draw(replayed, self.engine.generator)
            self._train(torch.cat([x, self._augmented(slots)]), torch.cat([y, self.memory.labels[slots]]))
        else:
            self._train(x, y)
        self.policy.refresh(self.memory, stale)
        self.memory.admit(y, self.policy.score(self.policy.logits(x), y), {"samples": x, "positions": positions})

    def end_task(self) -> Iterator[int]:
        # A lone leftover joins the batch before it. Without batch statistics, a step at this rate can diverge.
        cuts = list(range(self.settings.batch, self.held - 1, self.settings.batch))
        for epoch in range(self.settings.epochs if self.held else 0):
            self.optimiser.set_lr(restart_schedule(epoch, self.settings.lr, self.settings.least_lr))
            for slots in self.memory.draw(self.held, self.engine.generator).tensor_split(cuts):
                self._graphed_rehearsal(slots)
            yield self.held
        self.optimiser.forget_momentum()
        self.optimiser.set_lr(self.settings.online_lr)
        self._past_first_task = True

    def rehearsed_after(self, offered: int) -> int:
        return self.settings.epochs * min(offered, self.memory.capacity)

    def _rehearse(self, slots: Tensor) -> None:
        self._train(self._augmented(slots), self.memory.labels[slots])

    def _train(self, pictures: Tensor, labels: Tensor) -> None:
        rows, size = len(pictures), (self.height, self.width)
        mix = ops.draw_cutmix(rows, *size, self.device, chance=self.settings.cutmix, generator=self.engine.generator)
        inputs = ops.augment(pictures, ops.still_plans(self.device).expand(rows, -1), mix=mix, **self.input_format)
        targets = ops.mix_targets(labels, self.classes, mix, *size)
        self.engine.descend(ops.soft_label_loss(self.engine.forward(self.model, inputs), targets), self.optimiser)

    def _augmented(self, slots: Tensor) -> Tensor:
        rows, generator = len(slots), self.engine.generator
        padding = round(self.style.jitter.shift * self.width)
        programs = ops.draw_crops(
            rows, self.width, self.device, padding=padding, mirror=self.style.mirrors, generator=generator
        )
        if self.style.photographic:
            policy = ops.draw_cifar10_policy(rows, self.height, self.width, self.device, generator=generator)
            programs = torch.cat([programs, policy], 1)
        return ops.auto_augment(self.samples, programs, index=slots)

    def _crop_logits(self, pictures: Tensor) -> Tensor:
        # A network that pools takes the crops as they are. The MLP needs them resized back.
        size = None if isinstance(self.model, MLP) else crop_size(self.height, self.width)
        return self.view_logits(pictures, ops.five_crops(self.height, self.width, self.device), size)
