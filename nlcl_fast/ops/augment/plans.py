"""Plans for `augment` and `views`.

A plan is nine numbers: a 2 × 3 matrix from output to source coordinates, which run from -1 to 1 as in
`torch.nn.functional.affine_grid`, and then factors for brightness, contrast and saturation.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nlcl_fast.ops.tensors import constant

Device = torch.device | str


def _fixed_plans(device: Device, *windows: tuple[float, float, float, float]) -> Tensor:
    """Plans that only scale and shift, each given as (x scale, x shift, y scale, y shift)."""
    return constant(tuple((xs, 0, x, 0, ys, y, 1, 1, 1) for xs, x, ys, y in windows), torch.device(device))


def still_plans(device: Device) -> Tensor:
    """The one plan that changes nothing."""
    return _fixed_plans(device, (1, 0, 1, 0))


def crop_size(height: int, width: int) -> tuple[int, int]:
    """The size of each of `five_crops`, in source pixels."""
    return max(3 * height // 4, 1), max(3 * width // 4, 1)


def five_crops(height: int, width: int, device: Device) -> Tensor:
    """NTD's views: the four corners and the centre, at three quarters of each side."""
    crop_height, crop_width = crop_size(height, width)
    wide, tall = crop_width / width, crop_height / height
    places = (-1, -1), (1, -1), (-1, 1), (1, 1), (0, 0)
    return _fixed_plans(device, *[(wide, x * (1 - wide), tall, y * (1 - tall)) for x, y in places])


def draw_resized_crops(
    rows: int, device: Device, *, mirror: float, colour: float, generator: torch.Generator | None = None
) -> Tensor:
    """SimCLR's views: 8% to all of the area, mirrored with a chance, and half the time recoloured by up to `colour`."""
    draws = torch.rand(9, rows, dtype=torch.float32, device=device, generator=generator)
    area, (stretch, x, y, coin, side), factors = 0.08 + 0.92 * draws[0], 2 * draws[1:6] - 1, 2 * draws[6:] - 1
    stretch = (stretch * math.log(4 / 3)).exp()
    wide, tall, zero = (area * stretch).sqrt().clamp(max=1), (area / stretch).sqrt().clamp(max=1), torch.zeros_like(x)
    matrix = wide.where(side >= 2 * mirror - 1, -wide), zero, x * (1 - wide), zero, tall, y * (1 - tall)
    return torch.stack([*matrix, *(1 + colour * factors * (coin < 0))], 1)


def _to_whole_pixels(shift: Tensor, side: int) -> Tensor:
    return (shift * (side / 2)).round() * (2 / side)


@dataclass(frozen=True)
class Jitter:
    """Ranges from which each sample's geometry and colour are drawn uniformly. The defaults change nothing."""

    mirror: float = 0.0
    """The chance of swapping left and right."""
    scale: tuple[float, float] = (1.0, 1.0)
    """The share of the source's side that is shown: below 1 magnifies."""
    rotation: float = 0.0
    """In radians, either way."""
    shift: float = 0.0
    """As a share of the side, either way."""
    brightness: float = 0.0
    """The factor lies within this much of 1, as do the next two."""
    contrast: float = 0.0
    saturation: float = 0.0
    grey: float = 0.0
    """The chance of losing all colour."""
    crisp: float = 0.0
    """The chance of being only mirrored and shifted, by whole pixels, so that nothing is blurred."""
    slant: float = 0.0
    """How far each line moves sideways, either way, for each line that it lies from the middle."""
    stretch: float = 0.0
    """The width's scale is multiplied, and the height's divided, by a factor within this much of 1."""

    def weakened(self, strength: float) -> "Jitter":
        """The same, with each range and the chance of grey multiplied by `strength`."""
        low, high = (1 + strength * (bound - 1) for bound in self.scale)
        spreads = "rotation", "shift", "brightness", "contrast", "saturation", "grey", "slant", "stretch"
        return replace(self, scale=(low, high), **{name: strength * getattr(self, name) for name in spreads})

    def draw(
        self,
        rows: int,
        device: Device,
        *,
        size: tuple[int, int] | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """`[rows, 9]` plans for pictures of this height and width. Without `size`, they are taken to be square."""
        if self.crisp and size is None:
            raise ValueError("crisp plans need the pictures' size")
        height, width = size or (1, 1)
        ranges = (
            self.scale,
            *[(-spread, spread) for spread in (self.rotation, 2 * self.shift, 2 * self.shift)],
            *[(1 - spread, 1 + spread) for spread in (self.brightness, self.contrast, self.saturation)],
            *[(-chance, 1 - chance) for chance in (self.mirror, self.grey, self.crisp)],  # Negative with that chance.
            *[(-spread, spread) for spread in (self.slant, self.stretch)],
        )
        low, high = constant(ranges, torch.device(device)).T[:, :, None]
        draws = low.lerp(high, torch.rand(len(ranges), rows, dtype=torch.float32, device=device, generator=generator))
        scale, angle, x, y, brightness, contrast, saturation, mirror, grey, crisp, slant, stretch = draws
        if self.crisp:
            smooth = crisp >= 0
            scale, angle, slant, stretch = scale.where(smooth, 1), angle * smooth, slant * smooth, stretch * smooth
            x, y = x.where(smooth, _to_whole_pixels(x, width)), y.where(smooth, _to_whole_pixels(y, height))
        cos, sin = scale * angle.cos(), scale * angle.sin()
        across, down = (1 + stretch).copysign(mirror), 1 / (1 + stretch)
        matrix = (
            cos * across,
            (slant - sin * down) * (height / width),
            x,
            sin * across * (width / height),
            cos * down,
            y,
        )
        return torch.stack([*matrix, brightness, contrast, saturation * (grey >= 0)], 1)
