"""Three stages, in both directions: bring rows to unit length, sweep tiles of similarities, and finish each row."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.contrast.sides import sides, unit_shape
from nlcl_fast.ops.contrast.sweep import sweep
from nlcl_fast.ops.triton_common import PADDING, await_inputs, load_unit
from nlcl_fast.ops.triton_launch import launch_early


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
    shape = unit_shape(anchors)
    own, others = sides(anchors, labels, candidates, shape, forward=True)
    sums, pulls, parts = sweep(own, others, shape, 1 / temperature, with_slopes, None, None)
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
    shape = unit_shape(anchors)
    others, own = sides(anchors, labels, candidates, shape, forward=False)
    _, pulls, parts = sweep(own, others, shape, 1 / temperature, True, statistics, upstream)
    source = anchors if candidates is None else candidates
    args = None, None, 0, 0, 0, None, pulls, None, gradient
    _launch_finish(source, args, 1 / temperature, parts, shape[1])
