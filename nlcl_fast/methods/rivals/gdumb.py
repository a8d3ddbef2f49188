"""GDumb: fill a balanced memory greedily, and at the end train a fresh network on it alone."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from nlcl_fast import ops
from nlcl_fast.engine import SGD, Stash, restart_schedule
from nlcl_fast.methods.rivals.objectives import Host, Objective
from nlcl_fast.methods.settings import Restarts, Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.samplers.greedy import admit_greedily


class GDumbSettings(Settings, frozen=True):
    epochs: Restarts = 255
    lr: float = Field(0.05, gt=0)
    least_lr: float = Field(5e-4, ge=0)
    weight_decay: float = Field(1e-6, ge=0)
    cutmix: float = Field(0.5, ge=0, le=1)


class GDumb(Host[GDumbSettings]):
    settings_type = GDumbSettings
    gpu_model = "preact-resnet18"
    standardises = trains_last = True
    defaults_for: ClassVar = {"pretrained": {"lr": 1e-3, "least_lr": 1e-5}, "mnist": {"epochs": 127, "cutmix": 0}}
    saved = *Host.saved, "objective", "optimiser", "untrained"

    def __init__(self, setup: Setup, settings: GDumbSettings) -> None:
        super().__init__(setup, settings)
        self.optimiser = SGD(self.objective.network, settings.lr, 0.9, settings.weight_decay)
        self.untrained = Stash(self.objective.network)
        self.memory_epochs = 1 + settings.epochs
        self._step = self.training_step(self._train_on)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        self.reserve(self.memory, len(x))
        columns = {"samples": x, "positions": positions, **self.objective.arrive(y)}
        admit_greedily(self.memory, y, columns, self.engine.generator)

    def rehearse(self, epoch: int) -> None:
        if epoch == 0:
            self.untrained.put_back()
            self.optimiser.forget_momentum()
        self.objective.offline(epoch, self.memory_epochs)
        self.optimiser.set_lr(restart_schedule(epoch - 1, self.settings.lr, self.settings.least_lr))
        for slots in self.minibatches(self.stored, self.settings.batch):
            self._step(slots)

    def _train_on(self, slots: Tensor) -> None:
        samples, labels = self.views.weak(self.samples, slots), self.memory.labels[slots]
        if self.settings.cutmix and self.objective_type is Objective:
            inputs, targets = self.views.cutmix(samples, labels, self.classes, self.settings.cutmix)
            loss = ops.soft_label_loss(self.logits(inputs), targets)
        else:
            loss, _ = self.objective(self.views.inputs(samples), labels, slots)
        parameters = self.optimiser.parameters
        self.engine.descend(loss, self.optimiser, adjust=lambda: clip_grad_norm_(parameters, 10, foreach=True))
