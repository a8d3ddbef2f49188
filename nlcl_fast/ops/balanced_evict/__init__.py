from typing import Literal

import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.balanced_evict import reference
from nlcl_fast.ops.checks import FLOATS, INTEGERS, check, check_count
from nlcl_fast.ops.dispatch import Op

Ties = Literal["label", "score"]
FEW_EVICTIONS = 128


def _allocate(labels: Tensor, _scores: Tensor, capacity: int, _ties_by_score: bool) -> tuple[Tensor, Tensor]:
    count = labels.shape[0]
    return labels.new_empty(count, dtype=torch.bool), labels.new_empty(max(count - capacity, 0))


def _triton_rows(labels: Tensor, _scores: Tensor, capacity: int, _ties_by_score: bool) -> int:
    return 2**30 if 0 < labels.shape[0] - capacity <= FEW_EVICTIONS else 8192


_op = Op(
    __name__,
    reference.balanced_evict,
    "Tensor labels, Tensor scores, int capacity, bool ties_by_score",
    _allocate,
    returns="(Tensor, Tensor)",
    triton_rows=_triton_rows,
)


def _evict(labels: Tensor, scores: Tensor, capacity: int, ties: Ties, backend: Backend) -> tuple[Tensor, Tensor]:
    check("labels", labels, INTEGERS, "samples")
    check("scores", scores, FLOATS, labels.shape[0])
    check_count("capacity", capacity)
    if ties not in ("label", "score"):
        raise ValueError(f"unknown rule for ties {ties!r}; choose label or score")
    return _op(labels.long(), scores.detach(), min(capacity, labels.shape[0]), ties == "score", backend=backend)


def balanced_evict(
    labels: Tensor, scores: Tensor, capacity: int, *, ties: Ties = "label", backend: Backend = "auto"
) -> Tensor:
    """NTD's Eq. 3, repeated: drop the highest score of the largest class until `capacity` samples remain.

    Equal scores go in index order. A NaN score goes before any other, whatever its class.

    Args:
        labels: `[samples]`. A negative label marks an empty place, which is never kept.
        scores: `[samples]`. Lower is better.
        capacity: How many samples may stay.
        ties: Which of equally large classes loses a sample: the lowest "label", or the one with the highest "score".

    Returns:
        `[samples]`, boolean: which samples stay.
    """
    return _evict(labels, scores, capacity, ties, backend)[0]


def balanced_admit(
    labels: Tensor, scores: Tensor, capacity: int, *, ties: Ties = "label", backend: Backend = "auto"
) -> Tensor:
    """`balanced_evict` for a memory: the first `capacity` samples are its slots, and the rest are arrivals.

    Returns:
        `[arrivals]`: where each one goes. Those that stay take the vacant slots in order. The others keep their own
        index, which is `capacity` or more.
    """
    return _evict(labels, scores, capacity, ties, backend)[1]
