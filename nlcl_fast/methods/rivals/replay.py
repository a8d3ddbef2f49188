"""Online replay: one plain SGD step on each batch, joined by as many samples from memory."""

from typing import ClassVar, TypeVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from nlcl_fast.engine import SGD, Stash
from nlcl_fast.methods.rivals.objectives import Host
from nlcl_fast.methods.settings import Batch, Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.methods.stepwise import Stepwise
from nlcl_fast.samplers.mir import most_interfered
from nlcl_fast.samplers.prs import admit_by_quota
from nlcl_fast.samplers.reservoir import admit_uniformly
from nlcl_fast.samplers.store import Columns


class OnlineSettings(Settings, frozen=True):
    batch: Batch = 10
    lr: float = Field(0.1, gt=0)


class ReplaySettings(OnlineSettings, frozen=True):
    replay: Batch = 10


SettingsT = TypeVar("SettingsT", bound=ReplaySettings)


class CRS(Host[SettingsT], Stepwise[SettingsT]):
    """With a reservoir."""

    settings_type: ClassVar[type[Settings]] = ReplaySettings
    gpu_model = "preact-resnet18"
    standardises = scores_arrivals = True
    defaults_for: ClassVar = {"pretrained": {"lr": 1e-3}, "mnist": {"lr": 0.003}}
    saved = *Stepwise.saved, "objective"

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        super().__init__(setup, settings)
        self.optimiser = SGD(self.objective.network, settings.lr, momentum=0, weight_decay=0)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> Tensor | None:
        self.objective.online(self.offered)
        return super().learn(x, y, positions)

    def step_arguments(self, arriving: int) -> tuple[int]:
        return (min(self.settings.replay, self.stored),)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, drawn: int) -> Tensor:
        columns, learned = {"samples": x, "positions": positions}, self.objective.arrive(y)
        fresh = self.memory.stage(y, columns | learned)
        rows = torch.cat([fresh, self.recall(x, y, drawn)])
        inputs = self.views.inputs(self.samples.index_select(0, rows))
        loss, logits = self.objective(inputs, self.memory.labels_at(rows), rows)
        self.engine.descend(loss, self.optimiser)
        self.admit(y, columns | {name: self.memory.columns[name][fresh] for name in learned})
        return logits.detach()[: len(x)]

    def recall(self, x: Tensor, y: Tensor, drawn: int) -> Tensor:
        return self.memory.draw(drawn, self.engine.generator)

    def admit(self, y: Tensor, columns: Columns) -> None:
        admit_uniformly(self.memory, y, columns, self.engine.generator)


class PRSSettings(ReplaySettings, frozen=True):
    power: float = Field(0.0, ge=0, le=1)


class PRS(CRS[PRSSettings]):
    """With a quota for each class."""

    settings_type = PRSSettings
    saved = *CRS.saved, "arrivals"

    def __init__(self, setup: Setup, settings: PRSSettings) -> None:
        super().__init__(setup, settings)
        self.arrivals = torch.zeros(self.classes, dtype=torch.int64, device=self.device)

    def admit(self, y: Tensor, columns: Columns) -> None:
        admit_by_quota(self.memory, y, columns, self.engine.generator, self.arrivals, self.settings.power)


class MIRSettings(ReplaySettings, frozen=True):
    candidates: Batch = 50


class MIR(CRS[MIRSettings]):
    """Replaying those of some candidates whose loss a step on the batch alone would raise most."""

    settings_type = MIRSettings

    def __init__(self, setup: Setup, settings: MIRSettings) -> None:
        super().__init__(setup, settings)
        self._stash = Stash(self.model)

    def step_arguments(self, arriving: int) -> tuple[int]:
        return (min(max(self.settings.candidates, self.settings.replay), self.stored),)

    def recall(self, x: Tensor, y: Tensor, drawn: int) -> Tensor:
        slots = super().recall(x, y, drawn)
        if drawn <= self.settings.replay:
            return slots
        inputs, labels = self.views.inputs(self.samples[slots]), self.memory.labels[slots]

        def losses() -> Tensor:
            return cross_entropy(self.masked(self.engine.infer(self.model, inputs)).float(), labels, reduction="none")

        def trial_loss() -> Tensor:
            return cross_entropy(self.logits(self.views.inputs(x)).float(), y)

        return slots[
            most_interfered(self.settings.replay, losses, trial_loss, self.model, self._stash, self.settings.lr)
        ]
