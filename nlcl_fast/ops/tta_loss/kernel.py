import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import load_at_labels, own_rows, softmax_statistics
from nlcl_fast.ops.triton_launch import Tiling, launch_rows, next_power_of_2, tile_rows

_THREADS_TO_FILL_A_GPU = 2**16


@triton.jit
def _tta_loss(
    logits: tl.tensor,
    view_stride: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    labels: tl.tensor,
    losses: tl.tensor,
    views: tl.tensor,
    VIEWS: tl.constexpr,
    rows: tl.tensor,
    classes: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    lane = tl.arange(0, ROWS * VIEWS)
    row = tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + lane // VIEWS, rows - 1)
    label = tl.load(labels + row)
    loss = tl.zeros([ROWS * VIEWS], tl.float32)
    for first in range(0, views, VIEWS):
        view = first + lane % VIEWS
        starts = logits + row * row_stride + tl.minimum(view, views - 1).to(tl.int64) * view_stride
        top, total = softmax_statistics(starts, stride, classes, BLOCK)
        loss += tl.where(view < views, tl.log(total) + (top - load_at_labels(starts, stride, label, classes)), 0.0)
    tl.store(losses + own_rows(rows, ROWS), tl.sum(tl.reshape(loss, ROWS, VIEWS), 1) / views)


def tta_loss(logits: Tensor, labels: Tensor, losses: Tensor) -> None:
    views, rows, classes = logits.shape
    # One short row's views are too little work to wait for in turn.
    depth = min(next_power_of_2(views), 8) if classes <= 128 else 1
    if classes <= 16 and rows * depth >= _THREADS_TO_FILL_A_GPU:
        tiling = Tiling(128 // depth, 1, 4)  # A thread that has a whole row waits for no other.
    else:
        tiling = tile_rows(rows, classes, depth)
    args = logits, *logits.stride(), labels.contiguous(), losses, views, depth
    launch_rows(_tta_loss, rows, classes, *args, tiling=tiling)
