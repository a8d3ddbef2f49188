import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import launch_rows, load_at_labels, own_rows, softmax_statistics


@triton.jit
def _tta_loss(
    logits: tl.tensor,
    view_stride: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    labels: tl.tensor,
    losses: tl.tensor,
    views: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = own_rows(rows, ROWS)
    starts = logits + row * row_stride
    label = tl.load(labels + row)
    loss = tl.zeros([ROWS], tl.float32)
    for _ in range(views):
        top, total = softmax_statistics(starts, stride, classes, BLOCK)
        loss += tl.log(total) + (top - load_at_labels(starts, stride, label, classes))
        starts += view_stride
    tl.store(losses + row, loss / views)


def tta_loss(logits: Tensor, labels: Tensor, losses: Tensor) -> None:
    views, rows, classes = logits.shape
    launch_rows(_tta_loss, rows, classes, logits, *logits.stride(), labels.contiguous(), losses, views)
