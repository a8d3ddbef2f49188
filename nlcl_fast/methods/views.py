"""From stored samples to a network's input. Methods ask for a kind of view, and never touch pixels."""

from typing import Any

import torch
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.data.styles import Style
from nlcl_fast.engine import Engine
from nlcl_fast.ops.augment.plans import crop_size


class PictureViews:
    """`weak` and `strong` give pictures as they are stored, which can be joined before `inputs` converts them."""

    def __init__(self, style: Style, shape: tuple[int, ...], engine: Engine) -> None:
        self._style, self._device, self._generator = style, engine.device, engine.generator
        _, self._height, self._width = shape
        self._format: dict[str, Any] = {"mean": style.mean, "std": style.std, "dtype": engine.dtype}

    def inputs(self, samples: Tensor, mix: Tensor | None = None) -> Tensor:
        return ops.augment(samples, ops.still_plans(self._device).expand(len(samples), -1), mix=mix, **self._format)

    def weak(self, samples: Tensor, index: Tensor) -> Tensor:
        """A padded crop, mirrored if the style allows."""
        return ops.auto_augment(samples, self._crops(len(index)), index=index)

    def strong(self, samples: Tensor, index: Tensor) -> Tensor:
        """The weak view and, for photos, AutoAugment's CIFAR-10 policy."""
        if not self._style.photographic:
            return self.weak(samples, index)
        crops = self._crops(len(index))
        policy = ops.draw_cifar10_policy(len(index), self._height, self._width, self._device, generator=self._generator)
        return ops.auto_augment(samples, torch.cat([crops, policy], 1), index=index)

    def jittered_inputs(self, samples: Tensor, index: Tensor, strength: float) -> Tensor:
        jitter, aspect = self._style.jitter.weakened(strength), self._width / self._height
        plans = jitter.draw(len(index), self._device, aspect=aspect, generator=self._generator)
        return ops.augment(samples, plans, index=index, **self._format)

    def cutmix(self, samples: Tensor, labels: Tensor, classes: int, chance: float) -> tuple[Tensor, Tensor]:
        """Inputs and their soft targets."""
        size = self._height, self._width
        mix = ops.draw_cutmix(len(samples), *size, self._device, chance=chance, generator=self._generator)
        return self.inputs(samples, mix), ops.mix_targets(labels, classes, mix, *size)

    def mirrored_inputs(self, samples: Tensor) -> Tensor:
        """`[views, samples, ...]`: each as it is and, if the style allows, mirrored."""
        return ops.views(samples, ops.still_plans(self._device, mirrored=self._style.mirrors), **self._format)

    def cropped_inputs(self, samples: Tensor, resized: bool) -> Tensor:
        """`[views, samples, ...]`: the corners and the centre."""
        size = None if resized else crop_size(self._height, self._width)
        return ops.views(samples, ops.five_crops(self._height, self._width, self._device), size=size, **self._format)

    def _crops(self, rows: int) -> Tensor:
        padding, mirror = round(self._style.jitter.shift * self._width), self._style.mirrors
        return ops.draw_crops(
            rows, self._width, self._device, padding=padding, mirror=mirror, generator=self._generator
        )
