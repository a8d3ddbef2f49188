from math import gcd
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import await_inputs, own_rows
from nlcl_fast.ops.triton_launch import Tiling, launch_early, next_power_of_2, tile_rows

_ONE_PROGRAM, _SCALED_AT_ONCE = 4096, 8192


@triton.jit
def aligned(count: tl.tensor, ALIGNMENT: tl.constexpr) -> tl.tensor:
    """The same number. Triton notices only multiples of 16 by itself, and would load 1,000 classes one at a time."""
    return count // ALIGNMENT * ALIGNMENT


@triton.jit
def store_losses(losses: tl.tensor, loss: tl.tensor, share: tl.tensor, rows: tl.tensor, AVERAGED: tl.constexpr) -> None:
    """Each row's loss, or this program's part of their mean."""
    if AVERAGED:
        own = tl.arange(0, loss.shape[0]) < rows - tl.program_id(0) * loss.shape[0]
        tl.store(losses + tl.program_id(0), tl.sum(tl.where(own, loss, 0.0)) * share)
    else:
        tl.store(losses + own_rows(rows, loss.shape[0]), loss)


def launch_loss(
    kernel: Any, tables: tuple[Tensor, ...], *others: Any, losses: Tensor, slopes: Tensor, hold_rows: bool
) -> None:
    """`tables` are `[rows, classes]`, the logits first. The kernel takes each of them with its strides.

    With `hold_rows`, a long row stays in registers until its slope is found. Otherwise it is read again.
    """
    (rows, classes), averaged, with_slopes = tables[0].shape, losses.dim() == 0, slopes.shape[0] != 0
    tiling = tile_rows(rows, classes, whole=with_slopes and hold_rows)
    if averaged and (size := next_power_of_2(rows) * tiling.block) <= _ONE_PROGRAM and classes <= tiling.block:
        tiling = Tiling(next_power_of_2(rows), tiling.block, min(max(size // 128, 1), 16))
    programs = -(-rows // tiling.rows)
    parts = losses.new_empty(programs) if averaged and programs > 1 else losses
    inputs: list[Any] = [item for table in tables for item in (table, *table.stride())]
    launch_early(
        kernel,
        (programs,),
        *(*inputs, *others, parts, slopes if with_slopes else None, 1 / rows if averaged else 1.0, rows, classes),
        *(averaged, gcd(4, classes, *inputs[1::3]), classes <= tiling.block, tiling.rows, tiling.block),
        num_warps=tiling.warps,
    )
    if parts is not losses:
        torch.sum(parts, 0, out=losses)


@triton.jit
def _scale_rows(
    slopes: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    ALIGNMENT: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    await_inputs()
    row, classes = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], aligned(classes, ALIGNMENT)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    weight = tl.load(weights + row * weight_stride, mask=row < rows, other=1.0)
    pointers, changes = slopes + row * classes + columns, (weight != 1) & (columns < classes)
    tl.store(pointers, tl.load(pointers, mask=changes) * weight, mask=changes)


def scale_rows(slopes: Tensor, weights: Tensor) -> None:
    """By one weight, or one for each row. A weight of 1, as from `loss.backward()`, costs no memory traffic."""
    rows, classes = slopes.shape
    block = min(next_power_of_2(classes), 1024)
    together = min(next_power_of_2(rows), _SCALED_AT_ONCE // block, 64)
    args = slopes, weights, weights.stride(0) if weights.dim() else 0, rows, classes, gcd(4, classes), together, block
    launch_early(_scale_rows, (-(-rows // together), -(-classes // block)), *args, num_warps=8)
