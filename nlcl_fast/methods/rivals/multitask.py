"""The upper bound: keep the whole stream, under its true labels, and learn it offline."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from nlcl_fast.engine import SGD, cosine
from nlcl_fast.methods.base import Method
from nlcl_fast.methods.settings import Batch, Length, Settings
from nlcl_fast.methods.setup import Setup


class MultitaskSettings(Settings, frozen=True):
    batch: Batch = 64
    epochs: Length = 50
    lr: float = Field(0.05, gt=0)
    weight_decay: float = Field(5e-4, ge=0)


class Multitask(Method[MultitaskSettings]):
    settings_type = MultitaskSettings
    gpu_model = "preact-resnet18"
    default_memory = None
    standardises = fixed_memory = trains_last = True
    privileges = ("clean labels",)
    defaults_for: ClassVar = {"pretrained": {"lr": 1e-3}}
    saved = *Method.saved, "optimiser"

    def __init__(self, setup: Setup, settings: MultitaskSettings) -> None:
        super().__init__(setup, settings)
        self.optimiser = SGD(self.model, settings.lr, 0.9, settings.weight_decay)
        self.memory_epochs = settings.epochs
        self._step = self.training_step(self._train_on)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        self.reserve(self.memory, len(x))
        self.memory.write(positions, y, {"samples": x, "positions": positions})

    def rehearse(self, epoch: int) -> None:
        self.optimiser.set_lr(cosine(epoch / self.memory_epochs, self.settings.lr, 0))
        for slots in self.minibatches(self.offered, self.settings.batch):
            self._step(slots)

    def _train_on(self, slots: Tensor) -> None:
        logits = self.logits(self.views.inputs(self.views.weak(self.samples, slots)))
        self.engine.descend(cross_entropy(logits.float(), self.memory.labels[slots]), self.optimiser)
