"""Every operation is applied to every picture and one result is kept, so that no value is read back."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from nlcl_fast.ops.auto_augment.program import LUMA, Code


def _blend(pictures: Tensor, other: Tensor | int, ratio: Tensor) -> Tensor:
    return (other + (ratio * (pictures - other) >> 16)).clamp(0, 255)


def _grey(pictures: Tensor) -> Tensor:
    if pictures.shape[1] == 1:
        return pictures
    red, green, blue = pictures.split(1, 1)
    return (LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue) >> 16


def _warp(pictures: Tensor, matrix: Tensor) -> Tensor:
    height, width = pictures.shape[2:]
    y, x = torch.arange(height, device=pictures.device)[:, None], torch.arange(width, device=pictures.device)
    a, b, c, d, e, f = matrix
    column, line = (a * x + b * y + c) >> 16, (d * x + e * y + f) >> 16
    inside = (column >= 0) & (column < width) & (line >= 0) & (line < height)
    origin = ((line * width + column) * inside).expand_as(pictures)
    return pictures.flatten(2).gather(2, origin.flatten(2)).view_as(pictures) * inside


def _blurred(pictures: Tensor) -> Tensor:
    """A 3 × 3 mean that counts the centre five times. The border stays as it is."""
    height, width = pictures.shape[2:]
    padded = pad(pictures, (1, 1, 1, 1))
    around = sum(padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3))
    blurred = pictures.clone()
    blurred[..., 1:-1, 1:-1] = ((around + 4 * pictures + 6) // 13)[..., 1:-1, 1:-1]
    return blurred


def _stretched(pictures: Tensor) -> Tensor:
    low = pictures.amin((2, 3), keepdim=True)
    span = pictures.amax((2, 3), keepdim=True) - low
    return torch.where(span > 0, (pictures - low) * 255 // span.clamp(min=1), pictures)


def _equalized(pictures: Tensor) -> Tensor:
    values = pictures.flatten(2).long()
    histogram = values.new_zeros(*values.shape[:2], 256).scatter_add(2, values, torch.ones_like(values))
    step = (values.shape[2] - histogram.gather(2, values.amax(2, keepdim=True))) // 255
    table = ((histogram.cumsum(2) - histogram + step // 2) // step.clamp(min=1)).clamp(max=255)
    return torch.where(step > 0, table.gather(2, values), values).view_as(pictures).int()


def _run_stage(pictures: Tensor, instructions: Tensor) -> Tensor:
    fields = instructions.T[:, :, None, None, None]
    code, amount = fields[:2]
    grey, area = _grey(pictures), pictures.shape[2] * pictures.shape[3]
    mean = ((grey.sum((2, 3), keepdim=True) + area // 2) // area).int()
    results = {
        Code.WARP: _warp(pictures, fields[1:]),
        Code.BRIGHTNESS: _blend(pictures, 0, amount),
        Code.COLOUR: _blend(pictures, grey, amount),
        Code.CONTRAST: _blend(pictures, mean, amount),
        Code.SHARPNESS: _blend(pictures, _blurred(pictures), amount),
        Code.POSTERIZE: pictures & amount,
        Code.SOLARIZE: torch.where(pictures >= amount, 255 - pictures, pictures),
        Code.AUTO_CONTRAST: _stretched(pictures),
        Code.EQUALIZE: _equalized(pictures),
    }
    for candidate, result in results.items():
        pictures = torch.where(code == candidate.value, result, pictures)
    return pictures


def auto_augment(pictures: Tensor, index: Tensor | None, programs: Tensor) -> Tensor:
    edited = (pictures if index is None else pictures[index]).int().contiguous()
    for instructions in programs.unbind(1):
        edited = _run_stage(edited, instructions)
    return edited.byte()
