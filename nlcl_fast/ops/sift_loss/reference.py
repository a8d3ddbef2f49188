from torch import Tensor

from nlcl_fast.ops.tensors import at_labels, widen

EPSILON = 1e-8


def sift_loss(logits: Tensor, labels: Tensor, prior: Tensor, noise: Tensor, flatten: float) -> Tensor:
    diagonal, left, right, base = noise
    log_truth = widen(logits).log_softmax(1)
    truth = log_truth.exp()
    given = (truth * diagonal + (truth * right).sum(1, keepdim=True) * left + base + EPSILON) * prior
    losses = (given.sum(1) / at_labels(given, labels)).log()
    return losses - flatten * log_truth.where(prior > 0, 0).sum(1) / (prior > 0).sum() if flatten else losses
