"""What is measured against the truth, in percent, once learning is over."""

from typing import Any

import torch

from nlcl_fast.data.stream import Truth
from nlcl_fast.errors import InputError
from nlcl_fast.methods import Method

_TESTED_AT_ONCE = 250


def accuracy(method: Method[Any], truth: Truth) -> float | None:
    if truth.test is None:
        return None
    logits = torch.cat([method.predict(method.engine.send(x)) for x in truth.test.pictures.split(_TESTED_AT_ONCE)])
    if not logits.isfinite().all():
        raise InputError("training diverged: the model's outputs are not finite; lower the learning rate")
    return 100 * float((logits.argmax(1).cpu().numpy() == truth.test.labels).mean())


def memory_purity(method: Method[Any], truth: Truth) -> float | None:
    """The share of the memory whose labels are right."""
    if truth.labels is None or not method.memory.count():
        return None
    held = method.memory.count()
    labels, positions = (column[:held].cpu().numpy() for column in (method.memory.labels, method.positions))
    return 100 * float((labels == truth.labels[positions]).mean())
