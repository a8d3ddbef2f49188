import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import check, check_logits, checked_indices
from nlcl_fast.ops.dispatch import Op, allocate_losses
from nlcl_fast.ops.masked_mse import reference

_op = Op(__name__, reference.masked_mse, "Tensor logits, Tensor labels, Tensor seen", allocate_losses)


def masked_mse(logits: Tensor, labels: Tensor, seen: Tensor, *, backend: Backend = "auto") -> Tensor:
    """NLOCL's Eq. 3: half the squared distance from each one-hot label to the softmax, with unseen classes zeroed.

    Args:
        logits: `[samples, classes]`. The softmax is over all classes.
        labels: `[samples]`.
        seen: `[classes]`, boolean.

    Returns:
        `[samples]`, float32.
    """
    check_logits(logits, "samples")
    samples, classes = logits.shape
    check("seen", seen, (torch.bool,), classes)
    return _op(logits, checked_indices("labels", labels, samples, classes), seen, backend=backend)
