import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import load_unit, to_unit
from nlcl_fast.ops.triton_launch import launch, next_power_of_2


@triton.jit
def _update_prototypes(
    prototypes: tl.tensor,
    features: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    labels: tl.tensor,
    gate: tl.tensor,
    momentum: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program follows one class through its rows, in order."""
    label, columns = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    prototype = tl.load(prototypes + label * width + columns, mask=columns < width, other=0).to(tl.float32)
    for first in range(0, rows, BLOCK):
        row = first + tl.arange(0, BLOCK).to(tl.int64)
        due = tl.load(gate + row, mask=row < rows, other=0) & (tl.load(labels + row, mask=row < rows) == label)
        for _ in range(tl.sum(due.to(tl.int32))):
            following = tl.min(tl.where(due, row, rows))
            due &= row != following
            feature = load_unit(features + following * row_stride, stride, width, WIDTH)[0]
            prototype = to_unit(momentum * prototype + (1 - momentum) * feature)[0]
    tl.store(prototypes + label * width + columns, prototype, mask=columns < width)


def update_prototypes(prototypes: Tensor, features: Tensor, labels: Tensor, gate: Tensor, momentum: float) -> None:
    args = prototypes, features, *features.stride(), labels.contiguous(), gate.contiguous(), momentum, *features.shape
    launch(_update_prototypes, prototypes.shape[:1], *args, WIDTH=next_power_of_2(features.shape[1]), BLOCK=128)
