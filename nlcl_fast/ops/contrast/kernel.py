"""Three stages, in both directions: bring rows to unit length, sweep tiles of similarities, and finish each row.

The sweep shares a long list of candidates among several programs, so that a small batch still fills the GPU.

Its products are in float16, which suits unit vectors. A float32 takes two pieces: the nearest float16, and the rest.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import (
    LOWEST,
    PADDING,
    PROGRAMS_TO_FILL_A_GPU,
    await_inputs,
    launch_early,
    load_unit,
    next_power_of_2,
    own_rows,
)

_TILES = {1: (64, 64), 2: (64, 32)}
"""Own rows and other rows, by the pieces of each number."""
_WIDEST_CHUNK = 128
_FINISHED_AT_ONCE = 8192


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
def _unit_rows(
    values: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    units: tl.tensor,
    tags: tl.tensor,
    width: tl.tensor,
    PIECES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    await_inputs()
    row = tl.program_id(0).to(tl.int64)
    unit, scale = load_unit(values + row * row_stride, stride, width, WIDTH)
    pieces = _in_pieces(unit)
    for piece in tl.static_range(PIECES):
        tl.store(units + (row * PIECES + piece) * WIDTH + tl.arange(0, WIDTH), pieces[piece])
    if tags is not None:
        tl.store(tags + row, tl.where(scale == 0, PADDING, row))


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
    spread, share = tl.load(statistics + anchors + anchor), tl.load(statistics + 2 * anchors + anchor)
    return tl.load(upstream + anchor * upstream_stride) * (tl.exp(scores - spread) - tl.where(positive, share, 0.0))


@triton.jit
def _contrast(
    own: tl.tensor,
    own_tags: tl.tensor,
    others: tl.tensor,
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
    row, part, chunk = own_rows(rows, ROWS), tl.program_id(1).to(tl.int64), tl.program_id(2) * CHUNK
    mine = _load_chunk(own, row, chunk, PIECES, WIDTH, CHUNK)
    if own_tags is not None:
        own_tag = tl.load(own_tags + row)[:, None]

    top = tl.full([ROWS], LOWEST if upstream is None else 1e-30, tl.float32)
    total, agreement, matches = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    pull = tl.zeros([ROWS, CHUNK], tl.float32)
    for first in range(part * span, tl.minimum((part + 1) * span, count), BLOCK):
        unclamped = first + tl.arange(0, BLOCK).to(tl.int64)
        other = tl.minimum(unclamped, count - 1)
        theirs = _load_chunk(others, other, chunk, PIECES, WIDTH, CHUNK)
        scores = _add_product(tl.zeros([ROWS, BLOCK], tl.float32), mine, _transposed(theirs), PIECES)
        for step in range(CHUNK, WIDTH, CHUNK):
            rest = (chunk + step) % WIDTH
            left = _load_chunk(own, row, rest, PIECES, WIDTH, CHUNK)
            right = _load_chunk(others, other, rest, PIECES, WIDTH, CHUNK)
            scores = _add_product(scores, left, _transposed(right), PIECES)

        valid = tl.broadcast_to((unclamped < count)[None, :], ROWS, BLOCK)
        positive = tl.zeros([ROWS, BLOCK], tl.int1)
        if MUTUAL:
            valid &= row[:, None] != other[None, :]
        if own_tags is not None:
            valid &= own_tag != PADDING
        if other_tags is not None:
            other_tag = tl.load(other_tags + other)[None, :]
            valid &= other_tag != PADDING
            if own_tags is not None:
                positive = valid & (own_tag == other_tag)
        scores = tl.where(valid, scores * sharpness, float("-inf"))

        # Weights stay relative to the largest so far, which float16 can hold however small they are.
        if upstream is None:
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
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
    units: Tensor
    """`[rows, pieces, padded width]`."""
    tags: Tensor | None
    """Rows with equal tags are positive, and a row tagged PADDING is absent."""


def _sides(anchors: Tensor, labels: Tensor | None, candidates: Tensor | None) -> tuple[_Side, _Side]:
    width = anchors.shape[1]
    padded = max(next_power_of_2(width), 16)
    shape = 2 if anchors.dtype is torch.float32 else 1, padded

    def units_of(values: Tensor, tags: Tensor | None) -> Tensor:
        units = values.new_empty(values.shape[0], *shape, dtype=torch.float16)
        warps = min(max(padded // 256, 1), 8)
        args = values, *values.stride(), units, tags, width, *shape
        launch_early(_unit_rows, values.shape[:1], *args, num_warps=warps)
        return units

    first = _Side(units_of(anchors, None), None if labels is None else labels.contiguous())
    if candidates is None:
        return first, first
    tags = candidates.new_empty(candidates.shape[0], dtype=torch.int64)
    return first, _Side(units_of(candidates, tags), tags)


def _sweep(
    own: _Side, others: _Side, sharpness: float, pulled: bool, statistics: Tensor | None, upstream: Tensor | None
) -> tuple[Tensor | None, Tensor | None, int]:
    """The sums and pulls of each part of the others, and how many parts there are."""
    (rows, pieces, width), count = own.units.shape, others.units.shape[0]
    together, block = _TILES[pieces]
    chunk, blocks, tiles = min(width, _WIDEST_CHUNK), -(-rows // together), -(-count // block)
    parts = next_power_of_2(min(tiles // 2, PROGRAMS_TO_FILL_A_GPU // max(blocks, 1), _FINISHED_AT_ONCE // width))
    sums = own.units.new_empty(rows, parts, 4, dtype=torch.float32) if upstream is None else None
    pulls = own.units.new_empty(rows, parts, width, dtype=torch.float32) if pulled else None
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
    own, others = _sides(anchors, labels, candidates)
    sums, pulls, parts = _sweep(own, others, 1 / temperature, with_slopes, None, None)
    partners = candidates if keys is None else keys
    layout = (0, 0, 0) if partners is None else (*partners.stride(), partners.shape[0])
    args = anchors, *anchors.stride(), own.tags, partners, *layout, sums, pulls, statistics, slopes
    launch_early(_finish, anchors.shape[:1], *args, anchors.shape[1], 1 / temperature, parts, own.units.shape[2])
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
    others, own = _sides(anchors, labels, candidates)
    _, pulls, parts = _sweep(own, others, 1 / temperature, True, statistics, upstream)
    source = anchors if candidates is None else candidates
    args = source, *source.stride(), None, None, 0, 0, 0, None, pulls, None, gradient
    launch_early(_finish, source.shape[:1], *args, source.shape[1], 1 / temperature, parts, own.units.shape[2])
