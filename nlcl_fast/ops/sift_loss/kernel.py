from collections.abc import Iterable

import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.sift_loss import reference
from nlcl_fast.ops.triton_common import (
    empty_softmax,
    extend_softmax,
    launch_rows,
    load_at_labels,
    load_tile,
    own_rows,
    spread,
)

EPSILON = tl.constexpr(reference.EPSILON)


@triton.jit
def _load_vector(vector: tl.tensor, columns: tl.tensor, classes: tl.tensor) -> tl.tensor:
    return tl.load(vector + columns, mask=columns < classes, other=0.0)


@triton.jit
def _sift_loss(
    logits: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    labels: tl.tensor,
    prior: tl.tensor,
    noise: tl.tensor,
    alike: tl.tensor,
    alike_weights: tl.tensor,
    flatten: tl.tensor,
    upstream: tl.tensor,
    upstream_stride: tl.tensor,
    upstream_factor: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes the losses or, given an upstream gradient, the logits' gradient."""
    row = own_rows(rows, ROWS)
    starts = logits + row * row_stride
    label = tl.load(labels + row)
    diagonal, left, right, base = noise, noise + classes, noise + 2 * classes, noise + 3 * classes
    top, total = empty_softmax(row)
    shared, expected = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    shifted_sum, present = tl.zeros([ROWS], tl.float32), tl.zeros([], tl.float32)
    for first in range(0, classes, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        frequency = _load_vector(prior, columns, classes)
        tile = load_tile(starts, stride, columns, classes, float("-inf"))
        top, total, shifted, moved = extend_softmax(top, total, tile)
        exps = tl.exp(shifted)
        shared = shared * tl.exp(moved) + tl.sum(exps * _load_vector(right, columns, classes)[None, :], 1)
        expected = expected * tl.exp(moved) + tl.sum(exps * frequency[None, :], 1)
        shifted_sum += present * tl.where(flatten != 0, moved, 0.0)
        shifted_sum += tl.sum(tl.where((frequency[None, :] > 0) & (flatten != 0), shifted, 0.0), 1)
        present += tl.sum((frequency > 0).to(tl.float32))

    # With probabilities p, `given` is (B p)[label] and `any_label` is prior . p.
    own_diagonal, own_left = load_at_labels(diagonal, 1, label, classes), load_at_labels(left, 1, label, classes)
    own_base = load_at_labels(base, 1, label, classes)
    own_exp = tl.exp(load_at_labels(starts, stride, label, classes) - top)
    given = (own_diagonal * own_exp + own_left * shared) / total + own_base + EPSILON
    if alike is not None:
        own_alike, own_weight = tl.load(alike + row), tl.load(alike_weights + row)
        given += own_weight * tl.exp(load_at_labels(starts, stride, own_alike, classes) - top) / total
    any_label = expected / total + EPSILON

    if upstream is None:
        loss = tl.log(any_label / given)
        tl.store(out + row, loss + flatten * (tl.log(total) - shifted_sum / present))
    else:
        weight = tl.load(upstream + row * upstream_stride)[:, None] * upstream_factor
        per_total, per_any, per_given = 1 / total[:, None], 1 / any_label[:, None], 1 / given[:, None]
        for first in range(0, classes, BLOCK):
            columns = first + tl.arange(0, BLOCK)
            column_right = _load_vector(right, columns, classes)[None, :]
            frequency = _load_vector(prior, columns, classes)
            noise_row = own_left[:, None] * column_right + (own_base[:, None] + EPSILON)
            noise_row += tl.where(columns[None, :] == label[:, None], own_diagonal[:, None], 0.0)
            if alike is not None:
                noise_row += tl.where(columns[None, :] == own_alike[:, None], own_weight[:, None], 0.0)
            truth = tl.exp(load_tile(starts, stride, columns, classes, float("-inf")) - top[:, None]) * per_total
            gradient = truth * ((frequency[None, :] + EPSILON) * per_any - noise_row * per_given + flatten)
            gradient -= tl.where(frequency > 0, flatten / present, 0.0)[None, :]
            pointers = out + row[:, None] * classes + columns[None, :]
            tl.store(pointers, weight * gradient, mask=columns[None, :] < classes)


def _launch(
    logits: Tensor, tables: Iterable[Tensor | None], flatten: float, upstream: Tensor | None, out: Tensor
) -> None:
    rows, classes = logits.shape
    tables = [table if table is None else table.contiguous() for table in tables]
    launch_rows(_sift_loss, rows, classes, logits, *logits.stride(), *tables, flatten, *spread(upstream, rows), out)


def sift_loss(
    logits: Tensor,
    labels: Tensor,
    prior: Tensor,
    noise: Tensor,
    alike: Tensor | None,
    alike_weights: Tensor | None,
    flatten: float,
    losses: Tensor,
) -> None:
    _launch(logits, (labels, prior, noise, alike, alike_weights), flatten, None, losses)


def sift_loss_backward(
    logits: Tensor,
    labels: Tensor,
    prior: Tensor,
    noise: Tensor,
    alike: Tensor | None,
    alike_weights: Tensor | None,
    flatten: float,
    upstream: Tensor,
    gradient: Tensor,
) -> None:
    _launch(logits, (labels, prior, noise, alike, alike_weights), flatten, upstream, gradient)
