"""Random programs for `auto_augment`, drawn for each sample on its device."""

from functools import cache

import torch
from torch import Tensor

from nlcl_fast.ops.augment.plans import Device
from nlcl_fast.ops.auto_augment.program import ONE, Code, instruction, operation


@cache
def _crops(width: int, padding: int, mirror: bool, device: torch.device) -> Tensor:
    """`[crops, 7]`: every equally likely crop."""
    shifts = range(-padding, padding + 1)
    sides = ((1, 0), (-1, width - 1)) if mirror else ((1, 0),)
    crops = [
        instruction(Code.WARP, ONE * step, 0, ONE * (start + x), 0, ONE, ONE * y)
        for step, start in sides
        for x in shifts
        for y in shifts
    ]
    return torch.tensor(crops, dtype=torch.int32, device=device)


def draw_crops(
    rows: int,
    width: int,
    device: Device,
    *,
    padding: int = 4,
    mirror: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    """`[rows, 1, 7]`: pad with black, crop back to size at a random place, and mirror half of the time."""
    crops = _crops(width, padding, mirror, torch.device(device))
    return crops[torch.randint(len(crops), (rows, 1), device=device, generator=generator)]


@cache
def _cifar10_policy(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Instructions as `[sub-policies, stages, signs, 7]`, and the chance that each stage applies."""
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy

    policy = AutoAugment(AutoAugmentPolicy.CIFAR10).policies
    instructions = [
        [[operation(name, level or 0, sign, height, width) for sign in (1, -1)] for name, _, level in stages]
        for stages in policy
    ]
    chances = [[chance for _, chance, _ in stages] for stages in policy]
    return torch.tensor(instructions, dtype=torch.int32, device=device), torch.tensor(chances, device=device)


def draw_cifar10_policy(
    rows: int, height: int, width: int, device: Device, *, generator: torch.Generator | None = None
) -> Tensor:
    """`[rows, 2, 7]`: AutoAugment's CIFAR-10 policy (Cubuk et al., 2019)."""
    instructions, chances = _cifar10_policy(height, width, torch.device(device))
    chosen = torch.randint(len(chances), (rows,), device=device, generator=generator)
    coin, sign = torch.rand(2, rows, 2, 1, device=device, generator=generator)
    signed = torch.where(sign < 0.5, *instructions[chosen].unbind(2))
    return signed * (coin < chances[chosen, :, None])  # All zeros is Code.KEEP.
