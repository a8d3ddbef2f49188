"""One program edits one picture, since several operations need all of the previous stage's pixels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.auto_augment.program import LUMA, Code
from nlcl_fast.ops.triton_launch import launch

RED, GREEN, BLUE = map(tl.constexpr, LUMA)
_, WARP, BRIGHTNESS, COLOUR, CONTRAST, SHARPNESS, POSTERIZE, SOLARIZE, AUTO_CONTRAST, EQUALIZE = (
    tl.constexpr(code.value) for code in Code
)


@triton.jit
def _load(plane: tl.tensor, at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(plane + at, mask=mask, other=0).to(tl.int32)


@triton.jit
def _blend(value: tl.tensor, other: tl.tensor, ratio: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(other + (ratio * (value - other) >> 16), 0), 255)


@triton.jit
def _grey(picture: tl.tensor, at: tl.tensor, area: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    grey = _load(picture, at, at < area)
    if CHANNELS == 3:
        green, blue = _load(picture + area, at, at < area), _load(picture + 2 * area, at, at < area)
        grey = (RED * grey + GREEN * green + BLUE * blue) >> 16
    return grey


@triton.jit
def _lookup_table(
    code: tl.tensor, amount: tl.tensor, mean: tl.tensor, plane: tl.tensor, area: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """What each of the 256 values becomes, for the operations that treat equal values alike."""
    value = tl.arange(0, 256)
    table = value
    if (code == BRIGHTNESS) | (code == CONTRAST):
        table = _blend(value, mean, amount)
    elif code == POSTERIZE:
        table = value & amount
    elif code == SOLARIZE:
        table = tl.where(value >= amount, 255 - value, value)
    elif (code == AUTO_CONTRAST) | (code == EQUALIZE):
        # Lanes past the end load zeros, so the first bin starts in debt.
        histogram = tl.where(value == 0, area - tl.cdiv(area, BLOCK) * BLOCK, 0)
        for first in range(0, area, BLOCK):
            at = first + tl.arange(0, BLOCK)
            histogram += tl.histogram(_load(plane, at, at < area), 256)
        low, high = tl.min(tl.where(histogram > 0, value, 255)), tl.max(tl.where(histogram > 0, value, 0))
        step = tl.sum(tl.where(value < high, histogram, 0)) // 255
        if (code == AUTO_CONTRAST) & (high > low):
            table = (value - low) * 255 // (high - low)
        elif (code == EQUALIZE) & (step > 0):
            table = tl.minimum((tl.cumsum(histogram, 0) - histogram + step // 2) // step, 255)
    return table


@triton.jit
def _run_stage(
    picture: tl.tensor,
    out: tl.tensor,
    instruction: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    code, amount, area = tl.load(instruction), tl.load(instruction + 1), height * width
    mean = tl.zeros([], tl.int32)
    if code == CONTRAST:
        total = tl.zeros([BLOCK], tl.int32)
        for first in range(0, area, BLOCK):
            total += _grey(picture, first + tl.arange(0, BLOCK), area, CHANNELS)
        mean = ((tl.sum(total.to(tl.int64)) + area // 2) // area).to(tl.int32)

    for channel in range(CHANNELS):
        plane = picture + channel * area
        table = _lookup_table(code, amount, mean, plane, area, BLOCK)
        for first in range(0, area, BLOCK):
            at = first + tl.arange(0, BLOCK)
            x, y = at % width, at // width
            value = _load(plane, at, at < area)
            if code == WARP:
                column = (amount * x + tl.load(instruction + 2) * y + tl.load(instruction + 3)) >> 16
                line = (tl.load(instruction + 4) * x + tl.load(instruction + 5) * y + tl.load(instruction + 6)) >> 16
                value = _load(
                    plane, line * width + column, (column >= 0) & (column < width) & (line >= 0) & (line < height)
                )
            elif code == COLOUR:
                value = _blend(value, _grey(picture, at, area, CHANNELS), amount)
            elif code == SHARPNESS:
                interior = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)
                around = 4 * value + 6
                for neighbour in tl.static_range(9):
                    around += _load(plane, at + (neighbour // 3 - 1) * width + (neighbour % 3 - 1), interior)
                value = tl.where(interior, _blend(value, around // 13, amount), value)
            else:
                value = tl.gather(table, value, 0)
            tl.store(out + channel * area + at, value, mask=at < area)


@triton.jit
def _auto_augment(
    pictures: tl.tensor,
    index: tl.tensor,
    programs: tl.tensor,
    out: tl.tensor,
    spare: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    STAGES: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    size = CHANNELS * height * width
    source = row if index is None else tl.minimum(tl.maximum(tl.load(index + row), 0), count - 1)
    picture = pictures + source * size
    for stage in tl.static_range(STAGES):
        # Stages alternate between two buffers, so that the last one lands in the output.
        target = (out if (STAGES - stage) % 2 else spare) + row * size
        _run_stage(picture, target, programs + (row * STAGES + stage) * 7, height, width, CHANNELS, BLOCK)
        tl.debug_barrier()
        picture = target


def auto_augment(pictures: Tensor, index: Tensor | None, programs: Tensor, out: Tensor) -> None:
    count, channels, height, width = pictures.shape
    launch(
        _auto_augment,
        (programs.shape[0],),
        *(None if tensor is None else tensor.contiguous() for tensor in (pictures, index, programs)),
        *(out, torch.empty_like(out), count, height, width),
        STAGES=programs.shape[1],
        CHANNELS=channels,
        BLOCK=1024,
        num_warps=8,
    )
