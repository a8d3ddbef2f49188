"""What the Triton kernels share: tiles of rows, the softmax, unit rows, and the order of floats."""

import triton
import triton.language as tl

from nlcl_fast.ops import tensors

PADDING = tl.constexpr(tensors.PADDING)
LOWEST = tl.constexpr(-3.4028234e38)
"""Where a running maximum starts. From -inf, a block of masked values would give NaN."""


@triton.jit
def await_inputs() -> None:
    if tl.target_info.cuda_capability_geq(9):
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def own_rows(rows: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """This program's rows, in 64 bits. Spare lanes repeat the last row, so that loads and stores need no mask."""
    return tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), rows - 1)


@triton.jit
def load_tile(
    starts: tl.tensor, stride: tl.tensor, columns: tl.tensor, classes: tl.tensor, fill: tl.constexpr
) -> tl.tensor:
    """Some columns of the rows that begin at `starts`, in float32."""
    pointers = starts[:, None] + columns[None, :].to(tl.int64) * stride
    return tl.load(pointers, mask=columns[None, :] < classes, other=fill).to(tl.float32)


@triton.jit
def empty_softmax(rows: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's running maximum, and its sum of exp(logit - maximum), before any logit."""
    return tl.full(rows.shape, LOWEST, tl.float32), tl.zeros(rows.shape, tl.float32)


@triton.jit
def extend_softmax(top: tl.tensor, total: tl.tensor, logits: tl.tensor) -> tuple[tl.tensor, ...]:
    """Those two after another tile, the tile less the new maximum, and by how much that moves the earlier ones."""
    new_top = tl.maximum(top, tl.max(logits, 1))
    shifted, moved = logits - new_top[:, None], tl.maximum(top - new_top, LOWEST)
    return new_top, total * tl.exp(moved) + tl.sum(tl.exp(shifted), 1), shifted, moved


@triton.jit
def softmax_statistics(
    starts: tl.tensor, stride: tl.tensor, classes: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Each whole row's maximum, and its sum of exp(logit - maximum), in one pass."""
    top, total = empty_softmax(starts)
    for first in range(0, classes, BLOCK):
        tile = load_tile(starts, stride, first + tl.arange(0, BLOCK), classes, float("-inf"))
        top, total, _shifted, _moved = extend_softmax(top, total, tile)
    return top, total


@triton.jit
def load_at_labels(starts: tl.tensor, stride: tl.tensor, labels: tl.tensor, classes: tl.tensor) -> tl.tensor:
    """Each row's value at its label, in float32. A label out of range gives NaN."""
    valid = (labels >= 0) & (labels < classes)
    return tl.where(valid, tl.load(starts + labels * stride, mask=valid, other=0).to(tl.float32), float("nan"))


@triton.jit
def to_unit(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row at unit length, and the factor that made it so. Both are zero for a row of zeros."""
    squares = tl.sum(values * values, -1)
    scale = tl.where(squares == 0, 0.0, tl.rsqrt(tl.where(squares == 0, 1.0, squares)))
    return values * tl.expand_dims(scale, -1), scale


@triton.jit
def load_unit(
    start: tl.tensor, stride: tl.tensor, width: tl.tensor, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`to_unit` of the row that begins at `start`, or of a column of such rows, in float32."""
    columns = tl.arange(0, WIDTH)
    return to_unit(tl.load(start + columns.to(tl.int64) * stride, mask=columns < width, other=0).to(tl.float32))


NAN_KEY = tl.constexpr(0x7FFFFFFF)


@triton.jit
def sort_key(values: tl.tensor) -> tl.tensor:
    """An integer that sorts as the value does. Both zeros are equal, and NaN is above infinity."""
    bits = values.to(tl.float32).to(tl.int32, bitcast=True)
    magnitude = bits & 0x7FFFFFFF
    return tl.where(magnitude > 0x7F800000, NAN_KEY, tl.where(bits < 0, -magnitude, magnitude))
