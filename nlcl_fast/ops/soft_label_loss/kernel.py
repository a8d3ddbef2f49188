import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.row_loss.kernel import aligned, launch_loss, store_losses
from nlcl_fast.ops.triton_common import await_inputs, empty_softmax, extend_softmax, load_tile, own_rows


@triton.jit
def _soft_label_loss(
    logits: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    targets: tl.tensor,
    target_row_stride: tl.tensor,
    target_stride: tl.tensor,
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
    target_starts = targets + row * aligned(target_row_stride, ALIGNMENT)
    top, total = empty_softmax(row)
    mass, agreement = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    for first in range(0, BLOCK if ONE_TILE else classes, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        target = load_tile(target_starts, target_stride, columns, classes, 0.0)
        tile = load_tile(starts, stride, columns, classes, float("-inf"))
        top, total, shifted, moved = extend_softmax(top, total, tile)
        # Used twice, or else Triton puts this sum off until after the loop, and `mass` is wrong within it.
        added = tl.sum(target, 1)
        mass += added
        agreement += (mass - added) * moved + tl.sum(target * tl.where(target == 0, 0.0, shifted), 1)

    if slopes is not None:
        for first in range(0, BLOCK if ONE_TILE else classes, BLOCK):
            columns = first + tl.arange(0, BLOCK)
            exps = tl.exp(load_tile(starts, stride, columns, classes, float("-inf")) - top[:, None])
            target = load_tile(target_starts, target_stride, columns, classes, 0.0)
            slope = share * (exps * (mass / total)[:, None] - target)
            tl.store(slopes + row[:, None] * classes + columns[None, :], slope, mask=columns[None, :] < classes)
    store_losses(losses, mass * tl.log(total) - agreement, share, rows, AVERAGED)


def soft_label_loss(
    logits: Tensor, targets: Tensor, _averaged: bool, _with_slopes: bool, losses: Tensor, slopes: Tensor
) -> None:
    launch_loss(_soft_label_loss, (logits, targets), losses=losses, slopes=slopes, hold_rows=True)
