"""Sweeps tiles of similarities. Several programs share a long list, so that a small batch still fills the GPU."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.contrast.sides import WIDEST_CHUNK, Side, in_pieces, load_chunk, load_raw
from nlcl_fast.ops.triton_common import LOWEST, PADDING, await_inputs, own_rows
from nlcl_fast.ops.triton_launch import PROGRAMS_TO_FILL_A_GPU, launch_early, next_power_of_2

_OWN_ROWS, _MANY_PAIRS, _FINISHED_AT_ONCE = 64, 2**22, 8192


@triton.jit
def _exp(values: tl.tensor) -> tl.tensor:
    """Unlike `tl.exp`, it spends nothing on results that are too small for a normal float."""
    return tl.exp2(values * 1.4426950408889634)


@triton.jit
def _add_product(total: tl.tensor, left: tl.tuple, right: tl.tuple, PIECES: tl.constexpr) -> tl.tensor:
    if PIECES == 2:
        total = tl.dot(left[0], right[1], tl.dot(left[1], right[0], total))
    return tl.dot(left[0], right[0], total)


@triton.jit
def _transposed(pieces: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    return tl.trans(pieces[0]), tl.trans(pieces[1])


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
        mine = load_chunk(own, row, chunk, PIECES, WIDTH, CHUNK)
    else:
        mine, _number = load_raw(own, own_layout, row, WIDTH)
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
            theirs = load_chunk(others, clamped, chunk, PIECES, WIDTH, CHUNK)
            if other_tags is not None:
                other_tag = tl.load(other_tags + other, mask=present, other=PADDING)
                present = other_tag != PADDING
        else:
            theirs, other_tag = load_raw(others, other_layout, clamped, WIDTH)
            present &= other_tag != PADDING
        scores = _add_product(tl.zeros([ROWS, BLOCK], tl.float32), mine, _transposed(theirs), PIECES)
        if WIDTH > CHUNK:
            for step in range(CHUNK, WIDTH, CHUNK):
                rest = (chunk + step) % WIDTH
                left = load_chunk(own, row, rest, PIECES, WIDTH, CHUNK)
                right = load_chunk(others, clamped, rest, PIECES, WIDTH, CHUNK)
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
            pull = _add_product(pull * fade[:, None], in_pieces(weights), theirs, PIECES)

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


def sweep(
    own: Side,
    others: Side,
    shape: tuple[int, int],
    sharpness: float,
    pulled: bool,
    statistics: Tensor | None,
    upstream: Tensor | None,
) -> tuple[Tensor | None, Tensor | None, int]:
    """The sums and pulls of each part of the others, and how many parts there are."""
    rows, count, (pieces, width) = own.values.shape[0], others.values.shape[0], shape
    # Two pieces take half a tile if that gives a small sweep more programs, or if shared memory would run short.
    roomy = width <= WIDEST_CHUNK and others.layout is None
    block = 64 if pieces == 1 or (roomy and rows * count >= _MANY_PAIRS) else 32
    chunk, blocks, tiles = min(width, WIDEST_CHUNK), -(-rows // _OWN_ROWS), -(-count // block)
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
        ROWS=_OWN_ROWS,
        BLOCK=block,
        num_stages=2 if width == chunk else 1,
    )
    return sums, pulls, parts
