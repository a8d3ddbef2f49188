import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import load_tile, own_rows, softmax_statistics
from nlcl_fast.ops.triton_launch import launch_rows


@triton.jit
def _average_soft_labels(
    table: tl.tensor,
    samples: tl.tensor,
    index: tl.tensor,
    logits: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    momentum: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = own_rows(rows, ROWS)
    # Spare lanes repeat the last row, and must not update it again.
    real = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS) < rows)[:, None]
    starts, sample = logits + row * row_stride, tl.load(index + row)[:, None]
    present = real & (sample >= 0) & (sample < samples)
    top, total = softmax_statistics(starts, stride, classes, BLOCK)
    for first in range(0, classes, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        inside, place = columns[None, :] < classes, table + sample * classes + columns[None, :]
        softmax = tl.exp(load_tile(starts, stride, columns, classes, float("-inf")) - top[:, None]) / total[:, None]
        old = tl.load(place, mask=present & inside, other=0)
        new = tl.where(present, old + (1 - momentum) * (softmax - old), 0.0)
        tl.debug_barrier()  # A small tile is held by several warps, which must all read before any writes.
        tl.store(place, new, mask=present & inside)
        tl.store(out + row[:, None] * classes + columns[None, :], new, mask=real & inside)


def average_soft_labels(table: Tensor, index: Tensor, logits: Tensor, momentum: float, out: Tensor) -> None:
    args = table, table.shape[0], index.contiguous(), logits, *logits.stride(), momentum, out
    launch_rows(_average_soft_labels, logits.shape[0], logits.shape[1], *args)
