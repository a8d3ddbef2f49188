import torch
from torch import Tensor

from nlcl_fast.ops.average_soft_labels import reference
from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import check, check_distinct, check_logits, check_share, check_updatable, checked_indices
from nlcl_fast.ops.dispatch import Op


def _allocate(table: Tensor, _index: Tensor, logits: Tensor, _momentum: float) -> Tensor:
    return table.new_empty(logits.shape)


_op = Op(
    __name__, reference.average_soft_labels, "Tensor(a!) table, Tensor index, Tensor logits, float momentum", _allocate
)


def average_soft_labels(
    table: Tensor, index: Tensor, logits: Tensor, momentum: float = 0.9, *, backend: Backend = "auto"
) -> Tensor:
    """NLOCL's Eq. 11, in place: move some samples' soft labels toward the softmax of their logits.

    Args:
        table: `[samples, classes]`, float32: every sample's soft label.
        index: `[rows]`: each row's sample. None may repeat, except `PADDING`, which is skipped.
        logits: `[rows, classes]`.
        momentum: The share of a soft label that stays.

    Returns:
        `[rows, classes]`: the new soft labels, and zeros for padding.
    """
    check_logits(logits, "rows")
    check("table", table, (torch.float32, torch.float64), "samples", logits.shape[1])
    check_updatable("table", table)
    check_share("momentum", momentum)
    if table.shape[0] == 0:
        raise ValueError("the table must have at least one sample")
    index = checked_indices("index", index, logits.shape[0], table.shape[0], padded=True)
    check_distinct("index", index)
    return _op(table.detach(), index, logits.detach(), float(momentum), backend=backend)
