from torch import Tensor

from nlcl_fast.ops.tensors import at_labels, widen


def tta_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return -at_labels(widen(logits).log_softmax(2), labels).mean(0)
