"""Three stages, in both directions: bring rows to unit length, sweep tiles of similarities, and finish each row.

The sweep shares a long list of candidates among several programs, so that a small batch still fills the GPU.

Its products are in float16, which suits unit vectors. A float32 takes two pieces: the nearest float16, and the rest.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import LOWEST, PADDING, await_inputs, load_unit, own_rows
from nlcl_fast.ops.triton_launch import PROGRAMS_TO_FILL_A_GPU, launch_early, next_power_of_2

_TILES = {1: (64, 64), 2: (64, 32)}
"""Own rows and other rows, by the pieces of each number."""
_WIDEST_CHUNK = 128
_NORMALISED_AT_ONCE, _FINISHED_AT_ONCE = 1024, 8192
_FEW_ANCHORS, _RAW_OWN = 256, True


@triton.jit
def _exp(values: tl.tensor) -> tl.tensor:
    """Unlike `tl.exp`, it spends nothing on results that are too small for a normal float."""
    return tl.exp2(values * 1.4426950408889634)


@triton.jit
def _in_pieces(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    nearest = values.to(tl.float16)
    return nearest, (values - nearest.to(tl.float32)).to(tl.float16)


@triton.jit
def _add_product(total: tl.tensor, left: tl.tuple, right: tl.tuple, PIECES: tl.constexpr) -> tl.tensor:
    if PIECES == 2:
        total = tl.dot(left[0], right[1], tl.dot(left[1], right[0], total))
    return tl.dot(left[0], right[0], total)


@triton.jit
def _transposed(pieces: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    return tl.trans(pieces[0]), tl.trans(pieces[1])


@triton.jit
def _load_raw(values: tl.tensor, layout: tl.tuple, row: tl.tensor, WIDTH: tl.constexpr) -> tuple[tl.tuple, tl.tensor]:
    """The pieces of these rows at unit length, and each row's number, which is PADDING for a row of zeros."""
    unit, scale = load_unit(values + row[:, None] * layout[0], layout[1], layout[2], WIDTH)
    return _in_pieces(unit), tl.where(scale == 0, PADDING, row)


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
    pieces, number = _load_raw(values, layout, row, WIDTH)
    for piece in tl.static_range(PIECES):
        tl.store(units + (row[:, None] * PIECES + piece) * WIDTH + tl.arange(0, WIDTH), pieces[piece])
    if tags is not None:
        tl.store(tags + row, number)


@triton.jit
def _load_chunk(
    units: tl.tensor, row: tl.tensor, first: tl.tensor, PIECES: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Both pieces. A second that does not exist is never used, so it is never loaded."""
    pointers = units + row[:, None] * (PIECES * WIDTH) + first + tl.arange(0, CHUNK)[None, :]
    return tl.load(pointers), tl.load(pointers + (PIECES - 1) * WIDTH)


@triton.jit
def _score_gradients(
    scores: tl.tensor,
    positive: tl.tensor,
    anchor: tl.tensor,
    anchors: tl.tensor,
    statistics: tl.tensor,
    upstream: tl.tensor,
    upstream_stride: tl.tensor,
) -> tl.tensor:
    exists = anchor < anchors
    spread = tl.load(statistics + anchors + anchor, mask=exists, other=0.0)
    share = tl.load(statistics + anchors + anchors + anchor, mask=exists, other=0.0)
    weight = tl.load(upstream + anchor * upstream_stride, mask=exists, other=0.0)
    return weight * (_exp(scores - spread) - tl.where(positive, share, 0.0))


@triton.jit
def _contrast(
    own: tl.tensor,
    own_layout: tl.tuple,
    own_tags: tl.tensor,
    others: tl.tensor,
    other_layout: tl.tuple,
    other_tags: tl.tensor,
    statistics: tl.tensor,
    upstream: tl.tensor,
    upstream_stride: tl.tensor,
    sums: tl.tensor,
    pulls: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    span: tl.tensor,
    sharpness: tl.tensor,
    MUTUAL: tl.constexpr,
    PIECES: tl.constexpr,
    WIDTH: tl.constexpr,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Some own rows against a `span` of the others, with a weight for each pair. `pulls` are the weighted sums of the
    others, one chunk of the width in each program.

    Forward, the weights are the softmax's numerators. Given an upstream gradient, they are the scores' gradients.
    """
    await_inputs()
    row, part, chunk = own_rows(rows, ROWS), tl.program_id(1), tl.program_id(2) * CHUNK
    if own_layout is None:
        mine = _load_chunk(own, row, chunk, PIECES, WIDTH, CHUNK)
    else:
        mine, _number = _load_raw(own, own_layout, row, WIDTH)
    absence = tl.zeros([ROWS, 1], tl.float32)
    if own_tags is not None:
        own_tag = tl.load(own_tags + row)[:, None]
        absence = tl.where(own_tag == PADDING, float("-inf"), 0.0)

    top = tl.full([ROWS], LOWEST if upstream is None else 1e-30, tl.float32)
    total, agreement, matches = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    pull = tl.zeros([ROWS, CHUNK], tl.float32)
    for first in range(part * span, tl.minimum((part + 1) * span, count), BLOCK):
        other = first + tl.arange(0, BLOCK)
        present, clamped = other < count, tl.minimum(other, count - 1).to(tl.int64)
        if other_layout is None:
            theirs = _load_chunk(others, clamped, chunk, PIECES, WIDTH, CHUNK)
            if other_tags is not None:
                other_tag = tl.load(other_tags + other, mask=present, other=PADDING)
                present = other_tag != PADDING
        else:
            theirs, other_tag = _load_raw(others, other_layout, clamped, WIDTH)
            present &= other_tag != PADDING
        scores = _add_product(tl.zeros([ROWS, BLOCK], tl.float32), mine, _transposed(theirs), PIECES)
        if WIDTH > CHUNK:
            for step in range(CHUNK, WIDTH, CHUNK):
                rest = (chunk + step) % WIDTH
                left = _load_chunk(own, row, rest, PIECES, WIDTH, CHUNK)
                right = _load_chunk(others, clamped, rest, PIECES, WIDTH, CHUNK)
                scores = _add_product(scores, left, _transposed(right), PIECES)

        scores = tl.where(present[None, :], scores * sharpness + absence, float("-inf"))
        if MUTUAL:
            scores = tl.where(row.to(tl.int32)[:, None] == other[None, :], float("-inf"), scores)
        # Taken from the scores, so that it has their layout. Otherwise Triton works out every mask a second time.
        positive = tl.zeros([ROWS, BLOCK], tl.int1)
        if own_tags is not None and (other_tags is not None or other_layout is not None):
            positive = (own_tag == other_tag[None, :]) & (scores != float("-inf"))

        # Weights stay relative to the largest so far, which float16 can hold however small they are.
        if upstream is None:
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights, fade = _exp(scores - new_top[:, None]), tl.exp(top - new_top)
            total = total * fade + tl.sum(weights, 1)
            agreement += tl.sum(tl.where(positive, scores, 0.0), 1)
            matches += tl.sum(positive.to(tl.float32), 1)
        else:
            weights = _score_gradients(scores, positive, other[None, :], count, statistics, upstream, upstream_stride)
            if MUTUAL:
                weights += _score_gradients(scores, positive, row[:, None], rows, statistics, upstream, upstream_stride)
            new_top = tl.maximum(top, tl.max(tl.abs(weights), 1))
            weights, fade = weights * (1 / new_top)[:, None], top / new_top
        top = new_top
        if pulls is not None:
            pull = _add_product(pull * fade[:, None], _in_pieces(weights), theirs, PIECES)

    place = row * tl.num_programs(1) + part
    if upstream is not None:
        pull *= top[:, None]
    elif chunk == 0:
        tl.store(sums + 4 * place, top)
        tl.store(sums + 4 * place + 1, total)
        tl.store(sums + 4 * place + 2, agreement)
        tl.store(sums + 4 * place + 3, matches)
    if pulls is not None:
        tl.store(pulls + place[:, None] * WIDTH + chunk + tl.arange(0, CHUNK)[None, :], pull)


@triton.jit
def _finish(
    own: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    labels: tl.tensor,
    partners: tl.tensor,
    partner_row_stride: tl.tensor,
    partner_stride: tl.tensor,
    partner_count: tl.tensor,
    sums: tl.tensor,
    pulls: tl.tensor,
    statistics: tl.tensor,
    gradient: tl.tensor,
    width: tl.tensor,
    sharpness: tl.tensor,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Merges one row's parts. Its partner is its one positive: the prototype at its label, or else its key."""
    await_inputs()
    row, rows, columns = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64), tl.arange(0, WIDTH)
    place = row * PARTS + tl.arange(0, PARTS)
    unit, scale = load_unit(own + row * row_stride, stride, width, WIDTH)
    if pulls is not None:
        parts = tl.load(pulls + place[:, None] * WIDTH + columns[None, :])

    if sums is not None:
        tops = tl.load(sums + 4 * place)
        top, agreement, matches = (
            tl.max(tops),
            tl.sum(tl.load(sums + 4 * place + 2)),
            tl.sum(tl.load(sums + 4 * place + 3)),
        )
        key_score, fault = float("-inf"), 0.0
        if partners is not None:
            label = row if labels is None else tl.load(labels + row)
            safe = tl.minimum(tl.maximum(label, 0), partner_count - 1)
            fault = tl.where((safe == label) | (label == PADDING), 0.0, float("nan"))
            partner, partner_scale = load_unit(partners + safe * partner_row_stride, partner_stride, width, WIDTH)
            if labels is None:
                key_score = tl.sum(unit * partner) * sharpness
                top, agreement, matches = tl.maximum(top, key_score), key_score, (partner_scale != 0).to(tl.float32)
        fades, key_weight = tl.exp(tops - top), tl.exp(key_score - top)
        counted = matches > 0
        total = tl.where(counted, tl.sum(tl.load(sums + 4 * place + 1) * fades) + key_weight, 1.0)
        spread, share = top + tl.log(total), tl.where(counted, 1 / tl.maximum(matches, 1.0), 0.0)
        tl.store(statistics + row, tl.where(counted, spread - agreement * share, fault))
        tl.store(statistics + rows + row, tl.where(counted, spread, float("inf")))
        tl.store(statistics + 2 * rows + row, share)

    if pulls is not None:
        if sums is None:
            pull = tl.sum(parts, 0)
        else:
            pull = ((tl.sum(parts * fades[:, None], 0) + key_weight * partner) / total - partner) * share
        # Back through the normalisation: only the part across the row changes its direction.
        across = (pull - unit * tl.sum(unit * pull)) * (scale * sharpness)
        tl.store(gradient + row * width + columns, across, mask=columns < width)


@triton.jit
def _average(statistics: tl.tensor, mean: tl.tensor, counted: tl.tensor, rows: tl.tensor, BLOCK: tl.constexpr) -> None:
    await_inputs()
    losses, taking_part = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.int32)
    for first in range(0, rows, BLOCK):
        row = first + tl.arange(0, BLOCK).to(tl.int64)
        losses += tl.load(statistics + row, mask=row < rows, other=0)
        taking_part += (tl.load(statistics + rows + rows + row, mask=row < rows, other=0) != 0).to(tl.int32)
    count = tl.maximum(tl.sum(taking_part), 1)
    tl.store(mean, tl.sum(losses) / count)
    tl.store(counted, count)


class _Side(NamedTuple):
    values: Tensor
    """Unit rows as `[rows, pieces, padded width]`, or the raw ones for the sweep to normalise."""
    layout: tuple[int, ...] | None
    """Raw rows' strides and width."""
    tags: Tensor | None
    """Rows with equal tags are positive, and a row tagged PADDING is absent. A candidate's tag is its number."""


def _raw(values: Tensor, labels: Tensor | None = None) -> _Side:
    return _Side(values, (*values.stride(), values.shape[1]), None if labels is None else labels.contiguous())


def _unit_shape(anchors: Tensor) -> tuple[int, int]:
    """The pieces of each number, and the padded width."""
    return 2 if anchors.dtype is torch.float32 else 1, max(next_power_of_2(anchors.shape[1]), 16)


def _normalised(side: _Side, shape: tuple[int, int], numbered: bool = False) -> _Side:
    rows, together = side.values.shape[0], max(_NORMALISED_AT_ONCE // shape[1], 1)
    units = side.values.new_empty(rows, *shape, dtype=torch.float16)
    numbers = units.new_empty(rows, dtype=torch.int64) if numbered else None
    args = side.values, side.layout, units, numbers, rows, *shape, together
    launch_early(_unit_rows, (-(-rows // together),), *args, num_warps=4)
    return _Side(units, None, numbers if numbered else side.tags)


def _sides(anchors: Tensor, labels: Tensor | None, candidates: Tensor | None, forward: bool) -> tuple[_Side, _Side]:
    """Rows that few programs read stay raw, which saves a launch and a copy of them."""
    shape, first = _unit_shape(anchors), _raw(anchors, labels)
    may_stay_raw = forward and shape[1] <= _WIDEST_CHUNK
    if candidates is None:
        both = _normalised(first, shape)
        return both, both
    second = _raw(candidates)
    return (
        first if may_stay_raw and _RAW_OWN else _normalised(first, shape),
        second if may_stay_raw and anchors.shape[0] <= _FEW_ANCHORS else _normalised(second, shape, numbered=True),
    )


def _sweep(
    own: _Side,
    others: _Side,
    shape: tuple[int, int],
    sharpness: float,
    pulled: bool,
    statistics: Tensor | None,
    upstream: Tensor | None,
) -> tuple[Tensor | None, Tensor | None, int]:
    """The sums and pulls of each part of the others, and how many parts there are."""
    rows, count, (pieces, width) = own.values.shape[0], others.values.shape[0], shape
    together, block = _TILES[pieces]
    chunk, blocks, tiles = min(width, _WIDEST_CHUNK), -(-rows // together), -(-count // block)
    parts = next_power_of_2(min(tiles // 2, PROGRAMS_TO_FILL_A_GPU // max(blocks, 1), _FINISHED_AT_ONCE // width))
    sums = own.values.new_empty(rows, parts, 4, dtype=torch.float32) if upstream is None else None
    pulls = own.values.new_empty(rows, parts, width, dtype=torch.float32) if pulled else None
    launch_early(
        _contrast,
        (blocks, parts, width // chunk if pulled else 1),
        *(*own, *others, statistics, upstream, 0 if upstream is None else upstream.stride(0)),
        *(sums, pulls, rows, count, -(-tiles // parts) * block, sharpness),
        MUTUAL=own is others,
        PIECES=pieces,
        WIDTH=width,
        CHUNK=chunk,
        ROWS=together,
        BLOCK=block,
        num_stages=2 if width == chunk else 1,
    )
    return sums, pulls, parts


def _launch_finish(own: Tensor, args: tuple[Any, ...], sharpness: float, parts: int, width: int) -> None:
    warps = min(max(parts * width // 512, 1), 8)
    launch_early(
        _finish, own.shape[:1], own, *own.stride(), *args, own.shape[1], sharpness, parts, width, num_warps=warps
    )


def contrast(
    anchors: Tensor,
    labels: Tensor | None,
    candidates: Tensor | None,
    keys: Tensor | None,
    temperature: float,
    with_slopes: bool,
    statistics: Tensor,
    slopes: Tensor,
    mean: Tensor,
    counted: Tensor,
) -> None:
    (own, others), shape = _sides(anchors, labels, candidates, forward=True), _unit_shape(anchors)
    sums, pulls, parts = _sweep(own, others, shape, 1 / temperature, with_slopes, None, None)
    partners = candidates if keys is None else keys
    layout = (0, 0, 0) if partners is None else (*partners.stride(), partners.shape[0])
    args = own.tags, partners, *layout, sums, pulls, statistics, slopes
    _launch_finish(anchors, args, 1 / temperature, parts, shape[1])
    launch_early(_average, (1,), statistics, mean, counted, anchors.shape[0], 4096, num_warps=8)


def contrast_backward(
    anchors: Tensor,
    labels: Tensor | None,
    candidates: Tensor | None,
    temperature: float,
    statistics: Tensor,
    upstream: Tensor,
    gradient: Tensor,
) -> None:
    (others, own), shape = _sides(anchors, labels, candidates, forward=False), _unit_shape(anchors)
    _, pulls, parts = _sweep(own, others, shape, 1 / temperature, True, statistics, upstream)
    source = anchors if candidates is None else candidates
    args = None, None, 0, 0, 0, None, pulls, None, gradient
    _launch_finish(source, args, 1 / temperature, parts, shape[1])
