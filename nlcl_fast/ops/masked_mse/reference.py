from torch import Tensor

from nlcl_fast.ops.tensors import at_labels, widen


def masked_mse(logits: Tensor, labels: Tensor, seen: Tensor) -> Tensor:
    masked = widen(logits).softmax(1) * seen
    own = at_labels(masked, labels)
    # Summing the other classes apart avoids cancellation, so confident samples keep their order.
    others = masked.scatter(1, labels.clamp(0, masked.shape[1] - 1)[:, None], 0.0)
    return 0.5 * ((1 - own).square() + others.square().sum(1))
