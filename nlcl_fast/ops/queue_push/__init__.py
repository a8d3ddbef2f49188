import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import INTEGERS, check, check_features, check_updatable
from nlcl_fast.ops.dispatch import Op, allocate_nothing
from nlcl_fast.ops.queue_push import reference

_op = Op(
    __name__,
    reference.queue_push,
    "Tensor(a!) queue, Tensor(b!) queue_labels, Tensor(c!) pushed, Tensor features, Tensor labels",
    allocate_nothing,
    returns="()",
)


def queue_push(
    queue: Tensor, queue_labels: Tensor, pushed: Tensor, features: Tensor, labels: Tensor, *, backend: Backend = "auto"
) -> None:
    """Write rows over the oldest slots of a ring, in place. Of more rows than slots, the last stay.

    Args:
        queue: `[length, width]`, zeros at first.
        queue_labels: `[length]`, int64: each slot's label.
        pushed: An int64 scalar, zero at first: how many rows have ever been pushed.
        features: `[rows, width]`.
        labels: `[rows]`, any integers. A row labelled `PADDING` is skipped.
    """
    check_features("queue", queue, "length")
    if queue.shape[0] == 0:
        raise ValueError("the queue must have at least one slot")
    check("queue_labels", queue_labels, (torch.int64,), queue.shape[0])
    check("pushed", pushed, (torch.int64,))
    check_updatable("queue", queue)
    check_updatable("queue_labels", queue_labels)
    check_features("features", features, "rows", queue.shape[1])
    check("labels", labels, INTEGERS, features.shape[0])
    if features.shape[0]:
        _op(queue.detach(), queue_labels, pushed, features.detach(), labels.long(), backend=backend)
