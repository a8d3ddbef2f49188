import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import empty_softmax, extend_softmax, launch_rows, load_tile, own_rows, spread


@triton.jit
def _soft_label_loss(
    logits: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    targets: tl.tensor,
    target_row_stride: tl.tensor,
    target_stride: tl.tensor,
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
    starts, target_starts = logits + row * row_stride, targets + row * target_row_stride
    top, total = empty_softmax(row)
    mass, agreement = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    for first in range(0, classes, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        target = load_tile(target_starts, target_stride, columns, classes, 0.0)
        tile = load_tile(starts, stride, columns, classes, float("-inf"))
        top, total, shifted, moved = extend_softmax(top, total, tile)
        # Used twice, or else Triton puts this sum off until after the loop, and `mass` is wrong within it.
        added = tl.sum(target, 1)
        mass += added
        agreement += (mass - added) * moved + tl.sum(target * tl.where(target == 0, 0.0, shifted), 1)

    if upstream is None:
        tl.store(out + row, mass * tl.log(total) - agreement)
    else:
        weight = tl.load(upstream + row * upstream_stride)[:, None] * upstream_factor
        for first in range(0, classes, BLOCK):
            columns = first + tl.arange(0, BLOCK)
            exps = tl.exp(load_tile(starts, stride, columns, classes, float("-inf")) - top[:, None])
            target = load_tile(target_starts, target_stride, columns, classes, 0.0)
            gradient = weight * (exps * (mass / total)[:, None] - target)
            tl.store(out + row[:, None] * classes + columns[None, :], gradient, mask=columns[None, :] < classes)


def _launch(logits: Tensor, targets: Tensor, upstream: Tensor | None, out: Tensor) -> None:
    rows, classes = logits.shape
    inputs = logits, *logits.stride(), targets, *targets.stride()
    held = 0 if upstream is None else 2**14  # The gradient reads each row twice, and finds a single tile still cached.
    launch_rows(_soft_label_loss, rows, classes, *inputs, *spread(upstream, rows), out, held=held)


def soft_label_loss(logits: Tensor, targets: Tensor, losses: Tensor) -> None:
    _launch(logits, targets, None, losses)


def soft_label_loss_backward(logits: Tensor, targets: Tensor, upstream: Tensor, gradient: Tensor) -> None:
    _launch(logits, targets, upstream, gradient)
