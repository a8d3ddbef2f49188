import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import empty_softmax, extend_softmax, load_at_labels, load_tile, own_rows
from nlcl_fast.ops.triton_launch import launch_rows


@triton.jit
def _masked_mse(
    logits: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    labels: tl.tensor,
    seen: tl.tensor,
    losses: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = own_rows(rows, ROWS)
    starts = logits + row * row_stride
    label = tl.load(labels + row)
    top, total = empty_softmax(row)
    others = tl.zeros([ROWS], tl.float32)
    for first in range(0, classes, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        mask = tl.load(seen + columns, mask=columns < classes, other=0).to(tl.float32)
        tile = load_tile(starts, stride, columns, classes, float("-inf"))
        top, total, shifted, moved = extend_softmax(top, total, tile)
        masked = tl.exp(shifted) * mask[None, :]
        others *= tl.exp(moved) * tl.exp(moved)
        others += tl.sum(tl.where(columns[None, :] == label[:, None], 0.0, masked * masked), 1)

    own = tl.exp(load_at_labels(starts, stride, label, classes) - top) * load_at_labels(seen, 1, label, classes)
    tl.store(losses + row, 0.5 * ((total - own) * (total - own) + others) / (total * total))


def masked_mse(logits: Tensor, labels: Tensor, seen: Tensor, losses: Tensor) -> None:
    rows, classes = logits.shape
    launch_rows(_masked_mse, rows, classes, logits, *logits.stride(), labels.contiguous(), seen.contiguous(), losses)
