"""CutMix and MixUp, as tables for `augment(mix=)`.

A row of a table is (partner, weight, left, top, right, bottom): inside that box of pixels, the row moves toward the
partner row by the weight.
"""

import torch
from torch import Tensor

from nlcl_fast.ops.augment.plans import Device
from nlcl_fast.ops.checks import MAX_SIDE
from nlcl_fast.ops.tensors import constant


def draw_cutmix(
    rows: int, height: int, width: int, device: Device, *, chance: float = 1.0, generator: torch.Generator | None = None
) -> Tensor:
    """With the given chance, paste one box into every row from a shuffled row.

    The box has a uniform centre and, before it is clipped to the picture, a uniform area.
    """
    draws = torch.rand(rows + 4, dtype=torch.float32, device=device, generator=generator)
    order, centre, area, coin = draws.split([rows, 2, 1, 1])
    reach = area.sqrt() / 2
    corners = torch.cat([centre - reach, centre + reach]).clamp(0, 1)
    box = (corners * constant((width, height, width, height), torch.device(device))).round()
    return torch.cat([order.argsort()[:, None], torch.cat([coin < chance, box]).expand(rows, 5)], 1)


def mixup(partners: Tensor, weights: Tensor) -> Tensor:
    """Blend each whole row with row `partners[i]`, which gets the share `weights[i]`."""
    everywhere = constant((0, 0, MAX_SIDE, MAX_SIDE), partners.device).expand(partners.shape[0], 4)
    return torch.cat([partners[:, None], weights.float()[:, None], everywhere], 1)


def draw_mixup_share(concentration: int, device: Device, *, generator: torch.Generator | None = None) -> Tensor:
    """A partner's share for `mixup`: the smaller side of a draw from Beta(concentration, concentration)."""
    # The median of 2a - 1 uniform draws is Beta(a, a).
    draws = torch.rand(2 * concentration - 1, device=device, generator=generator)
    return 0.5 - (draws.sort().values[concentration - 1] - 0.5).abs()


def mix_targets(labels: Tensor, classes: int, mix: Tensor, height: int, width: int) -> Tensor:
    """`[rows, classes]` soft targets, in which each row's partner has the share that it has of the pixels."""
    size = constant((width, height), mix.device)
    share = mix[:, 1:2] * ((mix[:, 4:].minimum(size) - mix[:, 2:4]) / size).prod(1, keepdim=True)
    both = torch.stack([labels, labels[mix[:, 0].long()]], 1)
    return mix.new_zeros(labels.shape[0], classes).scatter_add(1, both, torch.cat([1 - share, share], 1))
