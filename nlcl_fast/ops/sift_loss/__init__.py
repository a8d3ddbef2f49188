import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import check, check_logits, checked_indices
from nlcl_fast.ops.row_loss import RowLoss
from nlcl_fast.ops.sift_loss import reference
from nlcl_fast.ops.tensors import Reduction

_op = RowLoss(
    __name__,
    reference.sift_loss,
    "Tensor logits, Tensor labels, Tensor prior, Tensor noise, Tensor? alike, Tensor? alike_weights, float flatten",
)


def sift_loss(
    logits: Tensor,
    labels: Tensor,
    prior: Tensor,
    noise: Tensor,
    *,
    look_alikes: tuple[Tensor, Tensor] | None = None,
    flatten: float = 0.0,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
) -> Tensor:
    """Minus the log-likelihood of the given labels, up to a constant, under label noise and uneven classes.

    With noise matrix B and `p = softmax(logits)`, that is `log(p @ prior) - log(p @ B[label])`. The network is left to
    learn the true class under a flat prior.

    Args:
        logits: `[samples, classes]`.
        labels: `[samples]`, the given labels.
        prior: `[classes]`, how common each true class is. It need not sum to one. Zero marks a spare output,
            whose logits should be -inf.
        noise: B, from `noise_matrix`.
        look_alikes: A class and a weight for each sample. The weight is added to `B[label]` at that class.
        flatten: The weight of an added mean of `-log_softmax(logits)`, which keeps improbable classes learnable.
        reduction: "mean", "sum", or "none" for one loss per sample.
    """
    check_logits(logits, "samples")
    samples, classes = logits.shape
    check("prior", prior, (torch.float32, torch.float64), classes)
    check("noise", noise, (torch.float32, torch.float64), 4, classes)
    labels = checked_indices("labels", labels, samples, classes)
    alike = weights = None
    if look_alikes:
        alike, weights = look_alikes
        alike = checked_indices("the look-alikes", alike, samples, classes)
        check("the look-alikes' weights", weights, (torch.float32, torch.float64), samples)
    return _op(logits, labels, prior, noise, alike, weights, float(flatten), reduction=reduction, backend=backend)
