import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.augment.reference import LUMA
from nlcl_fast.ops.triton_launch import launch, next_power_of_2

RED, GREEN, BLUE = map(tl.constexpr, LUMA)
_BLOCK = 256
# Each program of a row finds the picture's mean for itself, so a large picture gets few programs.
_MOST_PROGRAMS_PER_ROW = 16


@triton.jit
def _per_channel(
    channel: tl.tensor, first: tl.tensor, second: tl.tensor, third: tl.tensor, fourth: tl.tensor
) -> tl.tensor:
    return tl.where(channel < 2, tl.where(channel == 0, first, second), tl.where(channel == 2, third, fourth))


@triton.jit
def _grey(pixels: tl.tensor, channel: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    weights = _per_channel(channel, RED, GREEN, BLUE, 0.0) if CHANNELS == 3 else 1.0 / CHANNELS
    return tl.sum(pixels * weights, 1, keep_dims=True)


@triton.jit
def _reflect(coordinate: tl.tensor, side: tl.tensor) -> tl.tensor:
    """Map a coordinate in [-1, 1] to pixels, folding whatever lies outside back in. NaN gives 0."""
    turns = tl.abs(coordinate + 1) * 0.25
    turns = tl.where(turns < 1e6, turns, 0.0)
    folded = 1 - tl.abs(1 - 2 * (turns - tl.floor(turns)))
    return tl.minimum(tl.maximum(folded * side - 0.5, 0.0), side - 1.0)


@triton.jit
def _locate(
    pictures: tl.tensor,
    index: tl.tensor,
    plans: tl.tensor,
    row: tl.tensor,
    count: tl.tensor,
    rows_per_plan: tl.tensor,
    area: tl.tensor,
    channel: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A row's source planes, its plan, and its source's mean grey if the plan needs that."""
    source = row % count if index is None else tl.minimum(tl.maximum(tl.load(index + row), 0), count - 1)
    planes = pictures + (source * CHANNELS + tl.minimum(channel, CHANNELS - 1)) * area
    plan = plans + row // rows_per_plan * 9
    total = tl.zeros([BLOCK, 1], tl.float32)
    if tl.load(plan + 7) != 1:
        for first in range(0, area, BLOCK):
            at = first + tl.arange(0, BLOCK)[:, None]
            total += _grey(tl.load(planes + at, mask=at < area, other=0).to(tl.float32), channel, CHANNELS)
    return planes, plan, tl.sum(total) / area


@triton.jit
def _render(
    planes: tl.tensor,
    plan: tl.tensor,
    mean: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channel: tl.tensor,
    CHANNELS: tl.constexpr,
    CLIP: tl.constexpr,
) -> tl.tensor:
    """The pixels at (u, v), warped and recoloured, in the source's units."""
    x = _reflect(tl.load(plan) * u + tl.load(plan + 1) * v + tl.load(plan + 2), width)
    y = _reflect(tl.load(plan + 3) * u + tl.load(plan + 4) * v + tl.load(plan + 5), height)
    left, top = x.to(tl.int32), y.to(tl.int32)
    right = tl.minimum(left + 1, width - 1)
    upper, lower = planes + top * width, planes + tl.minimum(top + 1, height - 1) * width
    upper_left, lower_left = tl.load(upper + left).to(tl.float32), tl.load(lower + left).to(tl.float32)
    above = upper_left + (x - left) * (tl.load(upper + right).to(tl.float32) - upper_left)
    below = lower_left + (x - left) * (tl.load(lower + right).to(tl.float32) - lower_left)
    pixels = above + (y - top) * (below - above)

    grey = _grey(pixels, channel, CHANNELS)
    pixels += (tl.load(plan + 8) - 1) * (pixels - grey)
    pixels = tl.load(plan + 6) * (pixels + (tl.load(plan + 7) - 1) * (pixels - mean))
    return tl.minimum(tl.maximum(pixels, 0.0), 255.0) if CLIP else pixels


@triton.jit
def _augment(
    pictures: tl.tensor,
    index: tl.tensor,
    plans: tl.tensor,
    mix: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    rows_per_plan: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    scale: tl.tuple,
    shift: tl.tuple,
    CHANNELS: tl.constexpr,
    LANES: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    CLIP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    channel = tl.arange(0, LANES)[None, :]
    source_area, area = source_height * source_width, height * width
    planes, plan, mean = _locate(
        pictures, index, plans, row, count, rows_per_plan, source_area, channel, CHANNELS, BLOCK
    )
    if mix is not None:
        mixing = mix + row * 6
        partner = tl.minimum(tl.maximum(tl.load(mixing).to(tl.int64), 0), tl.num_programs(0) - 1)
        other_planes, other_plan, other_mean = _locate(
            pictures, index, plans, partner, count, rows_per_plan, source_area, channel, CHANNELS, BLOCK
        )
    gain = _per_channel(channel, scale[0], scale[1], scale[2], scale[3])
    offset = _per_channel(channel, shift[0], shift[1], shift[2], shift[3])

    for first in range(tl.program_id(1) * BLOCK, area, tl.num_programs(1) * BLOCK):
        at = first + tl.arange(0, BLOCK)[:, None]
        x, y = at % width, at // width
        u, v = (2 * x + 1) / width - 1, (2 * y + 1) / height - 1
        pixels = _render(planes, plan, mean, u, v, source_height, source_width, channel, CHANNELS, CLIP)
        if mix is not None:
            weight = tl.load(mixing + 1)
            if weight != 0:
                other = _render(
                    other_planes, other_plan, other_mean, u, v, source_height, source_width, channel, CHANNELS, CLIP
                )
                across = (tl.load(mixing + 2) <= x) & (x < tl.load(mixing + 4))
                down = (tl.load(mixing + 3) <= y) & (y < tl.load(mixing + 5))
                pixels = tl.where(across & down, pixels + weight * (other - pixels), pixels)
        within = at * CHANNELS + channel if CHANNELS_LAST else channel * area + at
        tl.store(out + row * CHANNELS * area + within, pixels * gain + offset, mask=(at < area) & (channel < CHANNELS))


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
    _dtype: torch.dtype,
    out: Tensor,
) -> None:
    count, channels, source_height, source_width = pictures.shape
    padding = [0.0] * (4 - channels)
    launch(
        _augment,
        (rows, min(-(-height * width // _BLOCK), _MOST_PROGRAMS_PER_ROW)),
        *(None if tensor is None else tensor.contiguous() for tensor in (pictures, index, plans, mix)),
        *(out, count, rows // max(plans.shape[0], 1), source_height, source_width, height, width),
        *((*scale, *padding), (*shift, *padding)),
        CHANNELS=channels,
        LANES=next_power_of_2(channels),
        CHANNELS_LAST=channels_last,
        CLIP=pictures.dtype is torch.uint8,
        BLOCK=_BLOCK,
    )
