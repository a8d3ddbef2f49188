import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.row_loss.kernel import aligned, launch_loss, store_losses
from nlcl_fast.ops.sift_loss import reference
from nlcl_fast.ops.triton_common import await_inputs, empty_softmax, extend_softmax, load_at_labels, load_tile, own_rows

EPSILON = tl.constexpr(reference.EPSILON)


@triton.jit
def _load_vector(vector: tl.tensor, columns: tl.tensor, classes: tl.tensor) -> tl.tensor:
    return tl.load(vector + columns[None, :], mask=columns[None, :] < classes, other=0.0)


@triton.jit
def _at_column(column: tl.tensor, value: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Rows that have their value at their column, and zeros elsewhere."""
    return tl.where(columns[None, :] == column.to(tl.int32)[:, None], value[:, None], 0.0)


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
    losses: tl.tensor,
    slopes: tl.tensor,
    share: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    AVERAGED: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    ONE_TILE: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    await_inputs()
    row, classes = own_rows(rows, ROWS), aligned(classes, ALIGNMENT)
    starts = logits + row * aligned(row_stride, ALIGNMENT)
    diagonal, left, right, base = noise, noise + classes, noise + 2 * classes, noise + 3 * classes
    label = tl.load(labels + row)
    own_diagonal, own_left = load_at_labels(diagonal, 1, label, classes), load_at_labels(left, 1, label, classes)
    own_base, own_logit = load_at_labels(base, 1, label, classes), load_at_labels(starts, stride, label, classes)

    top, total = empty_softmax(row)
    shared, expected = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    shifted_sum, present = tl.zeros([ROWS], tl.float32), tl.zeros([1], tl.float32)
    for first in range(0, BLOCK if ONE_TILE else classes, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        frequency = _load_vector(prior, columns, classes)
        tile = load_tile(starts, stride, columns, classes, float("-inf"))
        top, total, shifted, moved = extend_softmax(top, total, tile)
        exps = tl.exp(shifted)
        shared = shared * tl.exp(moved) + tl.sum(exps * _load_vector(right, columns, classes), 1)
        expected = expected * tl.exp(moved) + tl.sum(exps * frequency, 1)
        if flatten is not None:
            shifted_sum += present * moved + tl.sum(tl.where(frequency > 0, shifted, 0.0), 1)
            present += tl.sum((frequency > 0).to(tl.float32), 1)

    # With probabilities p, `given` is (B p)[label] and `any_label` is prior . p.
    through_label = own_diagonal * tl.exp(own_logit - top) / total
    given, any_label = through_label + own_left * shared / total + own_base + EPSILON, expected / total + EPSILON
    if alike is not None:
        own_alike = tl.load(alike + row)
        alike_logit = load_at_labels(starts, stride, own_alike, classes)
        through_alike = tl.load(alike_weights + row) * tl.exp(alike_logit - top) / total
        given += through_alike
    loss, per_any, per_given = tl.log(any_label / given), share / any_label, share / given
    constant = EPSILON * per_any - (own_base + EPSILON) * per_given
    if flatten is not None:
        loss += flatten * (tl.log(total) - shifted_sum / present)
        constant += share * flatten

    if slopes is not None:
        for first in range(0, BLOCK if ONE_TILE else classes, BLOCK):
            columns = first + tl.arange(0, BLOCK)
            frequency = _load_vector(prior, columns, classes)
            exps = tl.exp(load_tile(starts, stride, columns, classes, float("-inf")) - top[:, None])
            through_right = (own_left * per_given)[:, None] * _load_vector(right, columns, classes)
            slope = exps * (1 / total)[:, None] * (per_any[:, None] * frequency + constant[:, None] - through_right)
            slope -= _at_column(label, through_label * per_given, columns)
            if alike is not None:
                slope -= _at_column(own_alike, through_alike * per_given, columns)
            if flatten is not None:
                slope -= tl.where(frequency > 0, share * flatten / present, 0.0)
            tl.store(slopes + row[:, None] * classes + columns[None, :], slope, mask=columns[None, :] < classes)
    store_losses(losses, loss, share, rows, AVERAGED)


def sift_loss(
    logits: Tensor,
    labels: Tensor,
    prior: Tensor,
    noise: Tensor,
    alike: Tensor | None,
    alike_weights: Tensor | None,
    flatten: float,
    _averaged: bool,
    _with_slopes: bool,
    losses: Tensor,
    slopes: Tensor,
) -> None:
    others = [each if each is None else each.contiguous() for each in (labels, prior, noise, alike, alike_weights)]
    launch_loss(_sift_loss, (logits,), *others, flatten or None, losses=losses, slopes=slopes, hold_rows=False)
