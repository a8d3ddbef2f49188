"""Learning without replay: plain online steps, and the same held back by elastic weight consolidation."""

from collections.abc import Iterator
from typing import ClassVar, TypeVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from nlcl_fast.engine import SGD
from nlcl_fast.methods.rivals.replay import OnlineSettings
from nlcl_fast.methods.settings import Batch, Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.methods.stepwise import Stepwise

SettingsT = TypeVar("SettingsT", bound=OnlineSettings)


class Finetune(Stepwise[SettingsT]):
    settings_type: ClassVar[type[Settings]] = OnlineSettings
    gpu_model = "preact-resnet18"
    default_memory = 0
    standardises = scores_arrivals = fixed_memory = True
    defaults_for: ClassVar = {"pretrained": {"lr": 1e-3}}

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        super().__init__(setup, settings)
        self.optimiser = SGD(self.model, settings.lr, momentum=0, weight_decay=0)

    def step_arguments(self, arriving: int) -> tuple[()]:
        return ()

    def step(self, x: Tensor, y: Tensor, positions: Tensor) -> Tensor:
        logits = self.logits(self.views.inputs(x))
        self.engine.descend(cross_entropy(logits.float(), y), self.optimiser, adjust=self.regularise)
        return logits.detach()

    def regularise(self) -> None:
        pass


class EWCSettings(OnlineSettings, frozen=True):
    penalty: float = Field(10.0, ge=0)
    decay: float = Field(1.0, ge=0, le=1)
    fisher_samples: Batch = 1000


class EWC(Finetune[EWCSettings]):
    """Online EWC: each weight is drawn back to where the last task left it, as far as earlier tasks depend on it."""

    settings_type = EWCSettings
    privileges = ("task boundaries",)
    saved = *Finetune.saved, "recent", "anchors", "fisher", "pulls"

    def __init__(self, setup: Setup, settings: EWCSettings) -> None:
        super().__init__(setup, settings)
        self.recent = self.new_store(settings.fisher_samples)
        self._parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.anchors, self.fisher, self.pulls = ([torch.zeros_like(p) for p in self._parameters] for _ in range(3))
        self._add_to_fisher = self.engine.graphed(self._add_squared_gradient)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> Tensor | None:
        self.reserve(self.recent, len(x))
        return super().learn(x, y, positions)

    def step(self, x: Tensor, y: Tensor, positions: Tensor) -> Tensor:
        ages = positions[-1] - torch.cat([self.recent.columns["positions"][: self.recent.capacity], positions])
        self.recent.contest(y, ages.float(), {"samples": x, "positions": positions})
        return super().step(x, y, positions)

    def regularise(self) -> None:
        torch._foreach_lerp_([parameter.data for parameter in self._parameters], self.anchors, self.pulls)

    def end_task(self) -> Iterator[int]:
        settings = self.settings
        if count := self.recent.count():
            torch._foreach_mul_(self.fisher, settings.decay * count)
            for slot in torch.arange(count, device=self.device).split(1):
                self._add_to_fisher(slot)
            for parameter, anchor, fisher, pull in zip(
                self._parameters, self.anchors, self.fisher, self.pulls, strict=True
            ):
                anchor.copy_(parameter.detach())
                # The step down the penalty's gradient, but never past the anchor, where it would diverge.
                pull.copy_((2 * settings.lr * settings.penalty * fisher.div_(count)).clamp(max=1))
            self.empty(self.recent)
        return super().end_task()

    def _add_squared_gradient(self, slot: Tensor) -> None:
        logits = self.logits(self.views.inputs(self.recent.columns["samples"][slot]))
        loss = cross_entropy(logits.float(), self.recent.labels[slot])
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        torch._foreach_addcmul_(self.fisher, gradients, gradients)
