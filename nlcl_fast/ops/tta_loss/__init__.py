from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import check_logits, checked_indices
from nlcl_fast.ops.dispatch import Op, allocate_losses
from nlcl_fast.ops.tta_loss import reference

_op = Op(__name__, reference.tta_loss, "Tensor logits, Tensor labels", allocate_losses)


def tta_loss(logits: Tensor, labels: Tensor, *, backend: Backend = "auto") -> Tensor:
    """NTD's Eq. 2: each sample's cross-entropy, averaged over its views.

    Args:
        logits: `[views, samples, classes]`.
        labels: `[samples]`.

    Returns:
        `[samples]`, float32.
    """
    check_logits(logits, "views", "samples")
    views, samples, classes = logits.shape
    if views == 0:
        raise ValueError("logits must have at least one view")
    return _op(logits, checked_indices("labels", labels, samples, classes), backend=backend)
