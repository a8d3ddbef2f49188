import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import PADDING, load_tile
from nlcl_fast.ops.triton_launch import launch, next_power_of_2


@triton.jit
def _queue_push(
    queue: tl.tensor,
    queue_labels: tl.tensor,
    pushed: tl.tensor,
    pushed_before: tl.tensor,
    features: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    labels: tl.tensor,
    length: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program counts the real rows ahead of its own, which gives their slots."""
    own_first = tl.program_id(0).to(tl.int64) * ROWS
    ahead, total = tl.zeros([], tl.int64), tl.zeros([], tl.int64)
    for first in range(0, rows, BLOCK):
        other = first + tl.arange(0, BLOCK)
        counts = (tl.load(labels + other, mask=other < rows, other=PADDING) != PADDING).to(tl.int64)
        ahead += tl.sum(tl.where(other < own_first, counts, 0))
        total += tl.sum(counts)

    row, start = own_first + tl.arange(0, ROWS), tl.load(pushed_before)
    label = tl.load(labels + row, mask=row < rows, other=PADDING)
    rank = ahead + tl.cumsum((label != PADDING).to(tl.int64), 0) - 1
    stays, slot = (label != PADDING) & (rank >= total - length), (start + rank) % length
    tl.store(queue_labels + slot, label, mask=stays)
    for first in range(0, width, WIDTH):
        columns = first + tl.arange(0, WIDTH)
        values = load_tile(features + tl.minimum(row, rows - 1) * row_stride, stride, columns, width, 0.0)
        place = queue + slot[:, None] * width + columns[None, :]
        tl.store(place, values, mask=stays[:, None] & (columns[None, :] < width))
    if own_first == 0:
        tl.store(pushed, start + total)


def queue_push(queue: Tensor, queue_labels: Tensor, pushed: Tensor, features: Tensor, labels: Tensor) -> None:
    rows, width = features.shape
    # The copy, because one program advances the count while the others still read it.
    args = queue, queue_labels, pushed, pushed.clone(), features, *features.stride(), labels.contiguous()
    tile = {"ROWS": 32, "WIDTH": min(next_power_of_2(width), 128), "BLOCK": 1024}
    launch(_queue_push, (-(-rows // tile["ROWS"]),), *args, queue.shape[0], rows, width, **tile)
