"""Noisy Test Debiasing: plain online learning, a memory of low-loss samples, and epochs over it after each task."""

from torch import Tensor

from nlcl_fast.methods.rehearsing import Rehearsing, RehearsingSettings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.models.layers import pools
from nlcl_fast.samplers.ntd import NTDPolicy
from nlcl_fast.samplers.scoring import in_parts


class NTDSettings(RehearsingSettings, frozen=True):
    mean_logits: bool = False
    rescore: bool = False


class NTD(Rehearsing[NTDSettings]):
    settings_type = NTDSettings

    def __init__(self, setup: Setup, settings: NTDSettings) -> None:
        super().__init__(setup, settings)
        self.policy = NTDPolicy(self._crop_logits, settings.mean_logits, settings.rescore)

    def step_arguments(self, arriving: int) -> tuple[int, int]:
        return self.replayed(), self.policy.stale(self.offered, arriving, self.memory.capacity)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int, stale: int) -> None:
        self.train_on(*self.with_replay(x, y, replayed))
        self.policy.refresh(self.memory, stale)
        scores = self.policy.score(in_parts(self._crop_logits, x), y)
        self.memory.admit(y, scores, {"samples": x, "positions": positions})

    def _crop_logits(self, pictures: Tensor) -> Tensor:
        return self.view_logits(self.views.cropped_inputs(pictures, resized=not pools(self.model)))
