import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import check, check_features, check_share, check_updatable, checked_indices
from nlcl_fast.ops.dispatch import Op, allocate_nothing
from nlcl_fast.ops.update_prototypes import reference

_op = Op(
    __name__,
    reference.update_prototypes,
    "Tensor(a!) prototypes, Tensor features, Tensor labels, Tensor gate, float momentum",
    allocate_nothing,
    returns="()",
)


def update_prototypes(
    prototypes: Tensor,
    features: Tensor,
    labels: Tensor,
    gate: Tensor,
    momentum: float = 0.999,
    *,
    backend: Backend = "auto",
) -> None:
    """NLOCL's Eq. 14, in place: one row at a time, move its class's prototype toward it and normalise again.

    Args:
        prototypes: `[classes, width]`. One of zeros takes the direction of its first row.
        features: `[rows, width]`. They are normalised first.
        labels: `[rows]`. A row labelled `PADDING` is skipped.
        gate: `[rows]`, boolean: the rows that may update.
        momentum: The share of a prototype that each update keeps.
    """
    check_features("prototypes", prototypes, "classes")
    check_updatable("prototypes", prototypes)
    check_features("features", features, "rows", prototypes.shape[1])
    check("gate", gate, (torch.bool,), features.shape[0])
    check_share("momentum", momentum)
    labels = checked_indices("labels", labels, features.shape[0], prototypes.shape[0], padded=True)
    _op(prototypes.detach(), features.detach(), labels, gate, float(momentum), backend=backend)
