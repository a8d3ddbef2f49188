"""A first layer that needs no training."""

import math
from itertools import product

import torch
from torch import Tensor, nn

_COLOUR_RANK = 1.6
"""A difference of colours ranks like this many steps of spatial frequency."""


def _cosines(size: int) -> Tensor:
    """The rows of the orthonormal discrete cosine transform."""
    waves = torch.cos(math.pi / size * torch.arange(size)[:, None] * (torch.arange(size) + 0.5))
    return nn.functional.normalize(waves)


def fix_first_convolution(model: nn.Module) -> None:
    """Freeze it as the lowest cosines over space and colour, each with both signs. Any spare filters stay random.

    Cosines nearly decorrelate natural pictures, so the BatchNorm that follows whitens them.
    """
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is None:
        return
    filters, *shape = first.weight.shape
    ranked = sorted(product(*map(range, shape)), key=lambda wave: _COLOUR_RANK * bool(wave[0]) + wave[1] + wave[2])
    colours, lines, columns = map(_cosines, shape)
    waves = torch.stack([colours[c, :, None, None] * lines[u, :, None] * columns[v] for c, u, v in ranked])
    bank = torch.stack([waves, -waves], 1).flatten(0, 1)[:filters]
    first.weight.requires_grad_(False)[: len(bank)] = bank
