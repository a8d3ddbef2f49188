"""The rows that the sweep compares, at unit length.

Its products are in float16, which suits unit vectors. A float32 takes two pieces: the nearest float16, and the rest.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import PADDING, await_inputs, load_unit, own_rows
from nlcl_fast.ops.triton_launch import launch_early, next_power_of_2

WIDEST_CHUNK, _NORMALISED_AT_ONCE = 128, 1024
_FEW_ANCHORS = 128


@triton.jit
def in_pieces(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    nearest = values.to(tl.float16)
    return nearest, (values - nearest.to(tl.float32)).to(tl.float16)


@triton.jit
def load_raw(values: tl.tensor, layout: tl.tuple, row: tl.tensor, WIDTH: tl.constexpr) -> tuple[tl.tuple, tl.tensor]:
    """The pieces of these rows at unit length, and each row's number, which is PADDING for a row of zeros."""
    unit, scale = load_unit(values + row[:, None] * layout[0], layout[1], layout[2], WIDTH)
    return in_pieces(unit), tl.where(scale == 0, PADDING, row)


@triton.jit
def load_chunk(
    units: tl.tensor, row: tl.tensor, first: tl.tensor, PIECES: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Both pieces. A second that does not exist is never used, so it is never loaded."""
    pointers = units + row[:, None] * (PIECES * WIDTH) + first + tl.arange(0, CHUNK)[None, :]
    return tl.load(pointers), tl.load(pointers + (PIECES - 1) * WIDTH)


@triton.jit
def _unit_rows(
    values: tl.tensor,
    layout: tl.tuple,
    units: tl.tensor,
    tags: tl.tensor,
    rows: tl.tensor,
    PIECES: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    await_inputs()
    row = own_rows(rows, ROWS)
    pieces, number = load_raw(values, layout, row, WIDTH)
    for piece in tl.static_range(PIECES):
        tl.store(units + (row[:, None] * PIECES + piece) * WIDTH + tl.arange(0, WIDTH), pieces[piece])
    if tags is not None:
        tl.store(tags + row, number)


class Side(NamedTuple):
    values: Tensor
    """Unit rows as `[rows, pieces, padded width]`, or the raw ones for the sweep to normalise."""
    layout: tuple[int, ...] | None
    """Raw rows' strides and width."""
    tags: Tensor | None
    """Rows with equal tags are positive, and a row tagged PADDING is absent. A candidate's tag is its number."""


def _raw(values: Tensor, labels: Tensor | None = None) -> Side:
    return Side(values, (*values.stride(), values.shape[1]), None if labels is None else labels.contiguous())


def unit_shape(anchors: Tensor) -> tuple[int, int]:
    """The pieces of each number, and the padded width."""
    return 2 if anchors.dtype is torch.float32 else 1, max(next_power_of_2(anchors.shape[1]), 16)


def _normalised(side: Side, shape: tuple[int, int], numbered: bool = False) -> Side:
    rows, together = side.values.shape[0], max(_NORMALISED_AT_ONCE // shape[1], 1)
    units = side.values.new_empty(rows, *shape, dtype=torch.float16)
    numbers = units.new_empty(rows, dtype=torch.int64) if numbered else None
    args = side.values, side.layout, units, numbers, rows, *shape, together
    launch_early(_unit_rows, (-(-rows // together),), *args, num_warps=4)
    return Side(units, None, numbers if numbered else side.tags)


def sides(
    anchors: Tensor, labels: Tensor | None, candidates: Tensor | None, shape: tuple[int, int], forward: bool
) -> tuple[Side, Side]:
    """Rows that few programs read stay raw, which saves a launch and a copy of them."""
    first = _raw(anchors, labels)
    may_stay_raw = forward and shape[1] <= WIDEST_CHUNK
    if candidates is None:
        both = _normalised(first, shape)
        return both, both
    second = _raw(candidates)
    return (
        first if may_stay_raw else _normalised(first, shape),
        second if may_stay_raw and anchors.shape[0] <= _FEW_ANCHORS else _normalised(second, shape, numbered=True),
    )
