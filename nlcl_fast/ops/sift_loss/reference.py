from torch import Tensor

from nlcl_fast.ops.tensors import at_labels, widen

EPSILON = 1e-8


def sift_loss(
    logits: Tensor,
    labels: Tensor,
    prior: Tensor,
    noise: Tensor,
    alike: Tensor | None,
    alike_weights: Tensor | None,
    flatten: float,
) -> Tensor:
    log_truth = widen(logits).log_softmax(1)
    truth = log_truth.exp()
    given = at_labels(truth * noise[0] + (truth * noise[2]).sum(1, keepdim=True) * noise[1] + noise[3], labels)
    if alike is not None and alike_weights is not None:
        given = given + alike_weights * at_labels(truth, alike)
    losses = (((truth * prior).sum(1) + EPSILON) / (given + EPSILON)).log()
    return losses - flatten * log_truth.where(prior > 0, 0).sum(1) / (prior > 0).sum() if flatten else losses
