"""What the Triton kernels share: launching, tiling rows, the softmax, unit rows, and the order of floats."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops import tensors

_TILE_ELEMENTS, _ELEMENTS_A_WARP = 4096, 512
PROGRAMS_TO_FILL_A_GPU = 256
PADDING = tl.constexpr(tensors.PADDING)
LOWEST = tl.constexpr(-3.4028234e38)
"""Where a running maximum starts. From -inf, a block of masked values would give NaN."""


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """Run on the first argument's device, whichever one is current."""
    if all(grid):
        with torch.cuda.device_of(args[0]):
            kernel[grid](*args, **options)


def launch_early(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """From Hopper on, start the kernel while the one before it is ending. It must call `await_inputs` first."""
    launch(kernel, grid, *args, launch_pdl=_can_launch_early(args[0].device), **options)


@cache
def _can_launch_early(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)


@triton.jit
def await_inputs() -> None:
    if tl.target_info.cuda_capability_geq(9):
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()


def next_power_of_2(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def launch_rows(kernel: Any, rows: int, classes: int, *args: Any, depth: int = 1, held: int = 0) -> None:
    """Launch a row-wise kernel, which takes `rows, classes, ROWS, BLOCK` last. Short rows share a program.

    The kernel loads `depth` tiles at once for each row. A row of up to `held` classes is a single tile.
    """
    # Warps that share a row wait for each other at every sum, so only long rows get several.
    block, together = min(next_power_of_2(classes), (1 if classes <= 1024 else 4) * _ELEMENTS_A_WARP), 1
    if (size := block * depth) < _ELEMENTS_A_WARP:
        together = next_power_of_2(min(_TILE_ELEMENTS // size, max(rows // PROGRAMS_TO_FILL_A_GPU, 128 // size)))
    warps = min(max(together * size // _ELEMENTS_A_WARP, 1), 8)
    if block < classes <= held:
        block = next_power_of_2(classes)
        warps = block // (2 * _ELEMENTS_A_WARP)
    launch(kernel, (-(-rows // together),), *args, rows, classes, ROWS=together, BLOCK=block, num_warps=warps)


@triton.jit
def own_rows(rows: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """This program's rows, in 64 bits. Spare lanes repeat the last row, so that loads and stores need no mask."""
    return tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), rows - 1)


def spread(upstream: Tensor | None, rows: int) -> tuple[Tensor | None, int, float]:
    """An upstream gradient, with the stride and the factor that give each row's. A scalar is that of the rows' mean."""
    if upstream is None or upstream.dim() == 0:
        return upstream, 0, 1 / max(rows, 1)
    return upstream, upstream.stride(0), 1.0


@triton.jit
def load_tile(
    starts: tl.tensor, stride: tl.tensor, columns: tl.tensor, classes: tl.tensor, fill: tl.constexpr
) -> tl.tensor:
    """Some columns of the rows that begin at `starts`, in float32."""
    pointers = starts[:, None] + columns[None, :].to(tl.int64) * stride
    return tl.load(pointers, mask=columns[None, :] < classes, other=fill).to(tl.float32)


@triton.jit
def empty_softmax(rows: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's running maximum, and its sum of exp(logit - maximum), before any logit."""
    return tl.full(rows.shape, LOWEST, tl.float32), tl.zeros(rows.shape, tl.float32)


@triton.jit
def extend_softmax(top: tl.tensor, total: tl.tensor, logits: tl.tensor) -> tuple[tl.tensor, ...]:
    """Those two after another tile, the tile less the new maximum, and by how much that moves the earlier ones."""
    new_top = tl.maximum(top, tl.max(logits, 1))
    shifted, moved = logits - new_top[:, None], tl.maximum(top - new_top, LOWEST)
    return new_top, total * tl.exp(moved) + tl.sum(tl.exp(shifted), 1), shifted, moved


@triton.jit
def softmax_statistics(
    starts: tl.tensor, stride: tl.tensor, classes: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Each whole row's maximum, and its sum of exp(logit - maximum), in one pass."""
    top, total = empty_softmax(starts)
    for first in range(0, classes, BLOCK):
        tile = load_tile(starts, stride, first + tl.arange(0, BLOCK), classes, float("-inf"))
        top, total, _shifted, _moved = extend_softmax(top, total, tile)
    return top, total


@triton.jit
def load_at_labels(starts: tl.tensor, stride: tl.tensor, labels: tl.tensor, classes: tl.tensor) -> tl.tensor:
    """Each row's value at its label, in float32. A label out of range gives NaN."""
    valid = (labels >= 0) & (labels < classes)
    return tl.where(valid, tl.load(starts + labels * stride, mask=valid, other=0).to(tl.float32), float("nan"))


@triton.jit
def to_unit(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A vector at unit length, and the factor that made it so. Both are zero for a vector of zeros."""
    squares = tl.sum(values * values)
    scale = tl.where(squares == 0, 0.0, tl.rsqrt(tl.where(squares == 0, 1.0, squares)))
    return values * scale, scale


@triton.jit
def load_unit(
    start: tl.tensor, stride: tl.tensor, width: tl.tensor, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`to_unit` of the row that begins at `start`, in float32."""
    columns = tl.arange(0, WIDTH)
    return to_unit(tl.load(start + columns.to(tl.int64) * stride, mask=columns < width, other=0).to(tl.float32))


NAN_KEY = tl.constexpr(0x7FFFFFFF)


@triton.jit
def sort_key(values: tl.tensor) -> tl.tensor:
    """An integer that sorts as the value does. Both zeros are equal, and NaN is above infinity."""
    bits = values.to(tl.float32).to(tl.int32, bitcast=True)
    magnitude = bits & 0x7FFFFFFF
    return tl.where(magnitude > 0x7F800000, NAN_KEY, tl.where(bits < 0, -magnitude, magnitude))
