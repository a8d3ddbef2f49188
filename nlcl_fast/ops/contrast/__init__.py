"""NLOCL's three contrastive losses, which are one op.

Each compares unit-length anchors with unit-length candidates, divides by the temperature, and takes the log-sum-exp
less the mean of the positives. They differ in which candidates there are, and which of them are positive.
"""

import math

from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import INTEGERS, check, check_features, checked_indices
from nlcl_fast.ops.contrast import reference
from nlcl_fast.ops.contrast.fused import Fused
from nlcl_fast.ops.dispatch import choose_backend
from nlcl_fast.ops.tensors import Reduction, check_reduction


def supcon_loss(
    features: Tensor,
    labels: Tensor,
    temperature: float = 0.1,
    *,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
) -> Tensor:
    """Supervised contrast, NLOCL's Eq. 13: each row against all the others, of which those with its label are positive.

    Args:
        features: `[rows, width]`. Stack the views of a sample as rows with the same label.
        labels: `[rows]`, any integers. A row labelled `PADDING` takes no part.
        temperature: Divides the cosine similarities.
        reduction: "mean" over the rows that have a positive, "sum", or "none" for one loss per row.
    """
    check_features("features", features)
    check("labels", labels, INTEGERS, features.shape[0])
    return _contrast(features, labels.long(), None, None, temperature, reduction, backend)


def prototype_loss(
    features: Tensor,
    prototypes: Tensor,
    labels: Tensor,
    temperature: float = 0.1,
    *,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
) -> Tensor:
    """NLOCL's Eq. 15: each row against every class's prototype, of which its own is positive.

    Args:
        features: `[rows, width]`.
        prototypes: `[classes, width]`. A class whose prototype is all zeros takes no part, and nor do its rows.
        labels: `[rows]`. A row labelled `PADDING` takes no part.
        temperature: Divides the cosine similarities.
        reduction: "mean" over the rows that take part, "sum", or "none" for one loss per row.
    """
    check_features("features", features)
    check_features("prototypes", prototypes, "classes", features.shape[1])
    if prototypes.shape[0] == 0:
        raise ValueError("there must be at least one prototype")
    labels = checked_indices("labels", labels, features.shape[0], prototypes.shape[0], padded=True)
    return _contrast(features, labels, prototypes, None, temperature, reduction, backend)


def queue_loss(
    queries: Tensor,
    keys: Tensor,
    queue: Tensor,
    temperature: float = 0.1,
    *,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
) -> Tensor:
    """NLOCL's Eq. 16: each query against its own key, which is positive, and against the queue.

    Args:
        queries: `[rows, width]`.
        keys: `[rows, width]`. A row whose key is all zeros takes no part.
        queue: `[length, width]`. A slot of zeros is empty, and takes no part.
        temperature: Divides the cosine similarities.
        reduction: "mean" over the rows that take part, "sum", or "none" for one loss per row.
    """
    check_features("queries", queries)
    check_features("keys", keys, *queries.shape)
    check_features("queue", queue, "length", queries.shape[1])
    return _contrast(queries, None, queue, keys, temperature, reduction, backend)


def _contrast(
    anchors: Tensor,
    labels: Tensor | None,
    candidates: Tensor | None,
    keys: Tensor | None,
    temperature: float,
    reduction: Reduction,
    backend: str,
) -> Tensor:
    if isinstance(temperature, Tensor):
        raise TypeError("temperature must be a number; a learned one would get no gradient")
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be positive and finite, not {temperature!r}")
    check_reduction(reduction)
    args = anchors, labels, candidates, keys, float(temperature), reduction
    backend, differentiable = choose_backend(args, backend)
    if backend == "reference":
        return reference.contrast(*args)
    # Without candidates the anchors pull on each other, so their gradient must wait for the backward pass.
    return Fused.apply(*args, backend, differentiable and anchors.requires_grad and candidates is not None)
