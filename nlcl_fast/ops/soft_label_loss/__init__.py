from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import FLOATS, check, check_logits
from nlcl_fast.ops.row_loss import RowLoss
from nlcl_fast.ops.soft_label_loss import reference
from nlcl_fast.ops.tensors import Reduction

_op = RowLoss(__name__, reference.soft_label_loss, "Tensor logits, Tensor targets")


def soft_label_loss(
    logits: Tensor, targets: Tensor, *, reduction: Reduction = "mean", backend: Backend = "auto"
) -> Tensor:
    """Cross-entropy against soft targets, in float32.

    Args:
        logits: `[samples, classes]`. A class may be masked with -inf where its target is zero.
        targets: `[samples, classes]`. A row need not sum to one, so a row of zeros is padding.
        reduction: "mean", "sum", or "none" for one loss per sample.
    """
    check_logits(logits, "samples")
    check("targets", targets, FLOATS, *logits.shape)
    return _op(logits, targets, reduction=reduction, backend=backend)
