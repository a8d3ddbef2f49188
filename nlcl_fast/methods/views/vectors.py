import math

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.data.form import Form
from nlcl_fast.engine import Engine
from nlcl_fast.methods.views.base import Views
from nlcl_fast.models.vectors import Standardiser


class VectorViews(Views):
    """Views add Gaussian noise, in each feature's own units. A network that is not ours gets those units too."""

    _NOISE_ROWS = 2**16
    observed: Tensor
    """The last arrivals, as the statistics took them."""

    def __init__(self, form: Form, engine: Engine, standardised: bool) -> None:
        super().__init__(form, engine)
        (features,) = form.shape
        self._dtype, self.statistics = engine.dtype, Standardiser(features).to(engine.device)
        self.normaliser = self.statistics if standardised else nn.Identity()
        # A few features each carry a class boundary that noise would blur. Many share it, and bear much more.
        self._noise_scale = min(0.03 * math.sqrt(features), 0.5)
        # Drawing normal numbers would be a third of a step on a CPU, so rows are windows of one fixed draw.
        pool = torch.randn(self._NOISE_ROWS + features, generator=torch.Generator().manual_seed(engine.seed))
        self._noise = pool.to(engine.device).unfold(0, features, 1)

    def observe(self, samples: Tensor, first: bool) -> None:
        self.observed = self.statistics.tamed(samples, first)
        self.statistics.observe(self.observed)

    def state_dict(self) -> dict[str, Tensor]:
        return self.statistics.state_dict()

    def inputs(self, samples: Tensor, mix: Tensor | None = None) -> Tensor:
        if mix is not None:
            samples = samples.lerp(samples[mix[:, 0].long()], mix[:, 1:2])
        return self.normaliser(samples).to(self._dtype)

    def weak(self, samples: Tensor, index: Tensor) -> Tensor:
        return self._noisy(samples, index, 0.5)

    def strong(self, samples: Tensor, index: Tensor) -> Tensor:
        return self._noisy(samples, index, 1)

    def jittered_inputs(self, samples: Tensor, index: Tensor, strength: float, warp: float = 0) -> Tensor:
        return self.inputs(self._noisy(samples, index, strength))

    def cutmix(self, samples: Tensor, labels: Tensor, classes: int, chance: float) -> tuple[Tensor, Tensor]:
        """A vector has no box to cut, so the box's share is blended instead."""
        side = 64
        box = ops.draw_cutmix(len(samples), side, side, self._device, chance=chance, generator=self._generator)
        share = box[:, 1] * ((box[:, 4:] - box[:, 2:4]) / side).prod(1)
        return self.inputs(samples, ops.mixup(box[:, 0], share)), ops.mix_targets(labels, classes, box, side, side)

    def _noisy(self, samples: Tensor, index: Tensor, strength: float) -> Tensor:
        rows = torch.randint(self._NOISE_ROWS, index.shape, device=self._device, generator=self._generator)
        noise, deviation = self._noise.index_select(0, rows), self.statistics.deviation
        return samples.index_select(0, index).addcmul_(noise, deviation, value=strength * self._noise_scale)
