from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from nlcl_fast import ops
from nlcl_fast.data.form import Form
from nlcl_fast.data.styles import Style
from nlcl_fast.engine import Engine
from nlcl_fast.methods.views.base import Views
from nlcl_fast.ops.augment.plans import crop_size

CRISP_PHOTOS = 0.7
"""Resampling blurs the texture that one pass learns from, so most photos are spared it."""


class _PictureNormaliser(nn.Module):
    def __init__(self, style: Style, white: int) -> None:
        super().__init__()
        self.register_buffer("mean", white * torch.tensor(style.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", white * torch.tensor(style.std).view(-1, 1, 1), persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        return (pictures.float() - self.get_buffer("mean")) / self.get_buffer("std")


class PictureViews(Views):
    def __init__(self, form: Form, engine: Engine, style: Style) -> None:
        super().__init__(form, engine)
        channels, self._height, self._width = form.shape
        self._style, self._white = style, 255 if form.dtype == "uint8" else 1
        self._auto_augments = form.dtype == "uint8" and channels in (1, 3)
        self._format: dict[str, Any] = {
            "mean": style.mean,
            "std": style.std,
            "dtype": engine.dtype,
            "channels_last": engine.channels_last,
        }
        self.normaliser, self.mirrors = _PictureNormaliser(style, self._white), style.mirrors
        self.photographic = style.photographic

    def inputs(self, samples: Tensor, mix: Tensor | None = None) -> Tensor:
        return ops.augment(samples, ops.still_plans(self._device).expand(len(samples), -1), mix=mix, **self._format)

    def weak(self, samples: Tensor, index: Tensor) -> Tensor:
        """A padded crop, mirrored if the style allows."""
        if not self._auto_augments:
            return self._jittered(samples, index, ops.Jitter(self._style.jitter.mirror, shift=self._style.jitter.shift))
        return ops.auto_augment(samples, self._crops(len(index)), index=index)

    def strong(self, samples: Tensor, index: Tensor) -> Tensor:
        """The weak view and, for photos, AutoAugment's CIFAR-10 policy."""
        if not self.photographic:
            return self.weak(samples, index)
        if not self._auto_augments:
            return self._jittered(samples, index, self._style.jitter)
        crops = self._crops(len(index))
        policy = ops.draw_cifar10_policy(len(index), self._height, self._width, self._device, generator=self._generator)
        return ops.auto_augment(samples, torch.cat([crops, policy], 1), index=index)

    def jittered_inputs(self, samples: Tensor, index: Tensor, strength: float, warp: float = 0) -> Tensor:
        jitter = replace(self._style.jitter, crisp=CRISP_PHOTOS * self.photographic, slant=warp, stretch=0.6 * warp)
        return ops.augment(samples, self._plans(jitter.weakened(strength), len(index)), index=index, **self._format)

    def cutmix(self, samples: Tensor, labels: Tensor, classes: int, chance: float) -> tuple[Tensor, Tensor]:
        size = self._height, self._width
        mix = ops.draw_cutmix(len(samples), *size, self._device, chance=chance, generator=self._generator)
        return self.inputs(samples, mix), ops.mix_targets(labels, classes, mix, *size)

    def contrasted_inputs(self, samples: Tensor, index: Tensor) -> Tensor:
        changes = {"mirror": self._style.jitter.mirror, "colour": 0.5 * self.photographic}
        plans = ops.draw_resized_crops(len(index), self._device, generator=self._generator, **changes)
        return ops.augment(samples, plans, index=index, **self._format)

    def cropped_inputs(self, samples: Tensor, resized: bool) -> Tensor:
        size = None if resized else crop_size(self._height, self._width)
        return ops.views(samples, ops.five_crops(self._height, self._width, self._device), size=size, **self._format)

    def _plans(self, jitter: ops.Jitter, rows: int) -> Tensor:
        return jitter.draw(rows, self._device, size=(self._height, self._width), generator=self._generator)

    def _jittered(self, samples: Tensor, index: Tensor, jitter: ops.Jitter) -> Tensor:
        plans = self._plans(jitter, len(index))
        pictures = ops.augment(samples, plans, index=index, std=1 / self._white, channels_last=False)
        return pictures if samples.is_floating_point() else pictures.round().byte()

    def _crops(self, rows: int) -> Tensor:
        padding, mirror = round(self._style.jitter.shift * self._width), self._style.mirrors
        return ops.draw_crops(
            rows, self._width, self._device, padding=padding, mirror=mirror, generator=self._generator
        )
