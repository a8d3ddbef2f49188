import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from nlcl_fast.ops.tensors import constant

LUMA = (0.2989, 0.587, 0.114)


def _grey(pictures: Tensor) -> Tensor:
    if pictures.shape[1] != 3:
        return pictures.mean(1, keepdim=True)
    return (pictures * constant(LUMA, pictures.device)[:, None, None]).sum(1, keepdim=True)


def _warp(pictures: Tensor, matrices: Tensor, height: int, width: int) -> Tensor:
    # Not affine_grid, whose matrix product autocast or TF32 would round.
    u, v = (
        (2 * torch.arange(side, dtype=pictures.dtype, device=pictures.device) + 1) / side - 1
        for side in (width, height)
    )
    per_u, per_v, offset = matrices.unflatten(1, (2, 3))[:, None, None].unbind(-1)
    grid = per_u * u[:, None] + (per_v * v[:, None, None] + offset)
    return grid_sample(pictures, grid, padding_mode="reflection", align_corners=False)


def _blend(pictures: Tensor, mix: Tensor) -> Tensor:
    weight, left, top, right, bottom = mix.T[1:, :, None, None, None]
    y, x = (torch.arange(side, device=pictures.device) for side in pictures.shape[2:])
    inside = (left <= x) & (x < right) & (top <= y[:, None]) & (y[:, None] < bottom) & (weight != 0)
    return torch.where(inside, pictures + weight * (pictures[mix[:, 0].long()] - pictures), pictures)


def augment(
    pictures: Tensor,
    index: Tensor | None,
    plans: Tensor,
    mix: Tensor | None,
    rows: int,
    height: int,
    width: int,
    scale: list[float],
    shift: list[float],
    channels_last: bool,
    dtype: torch.dtype,
) -> Tensor:
    """Without an index the rows cycle through the pictures. Runs of rows share a plan if there are fewer plans."""
    row = torch.arange(rows, device=pictures.device)
    working = torch.promote_types(pictures.dtype, plans.dtype)
    sources = pictures[row % pictures.shape[0] if index is None else index].to(working)
    plans = plans[row * plans.shape[0] // max(rows, 1)].to(working)
    brightness, contrast, saturation = plans.T[6:, :, None, None, None]

    out = _warp(sources, plans[:, :6], height, width)
    out = _grey(out).lerp(out, saturation)
    out = brightness * _grey(sources).mean((2, 3), keepdim=True).lerp(out, contrast)
    if pictures.dtype is torch.uint8:
        out = out.clamp(0, 255)
    if mix is not None:
        out = _blend(out, mix)
    gain, offset = constant((tuple(scale), tuple(shift)), pictures.device)[:, :, None, None]
    out = (out * gain + offset).to(dtype)
    return (out.permute(0, 2, 3, 1) if channels_last else out).contiguous()
