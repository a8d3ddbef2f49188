from typing import NamedTuple

import torch
from torch import Tensor

from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import FLOATS, check, check_count
from nlcl_fast.ops.dispatch import Op
from nlcl_fast.ops.mean_split import reference


class Split(NamedTuple):
    clean: Tensor
    """Boolean: the samples whose loss is below the threshold. The rest are noisy."""
    lowest: Tensor
    """Indices of the clean samples of lowest loss, lowest first, padded with -1."""
    highest: Tensor
    """Indices of the noisy samples of highest loss, highest first, padded with -1."""


def _allocate(losses: Tensor, lowest: int, highest: int, _threshold: float | None) -> tuple[Tensor, Tensor, Tensor]:
    clean = losses.new_empty(losses.shape, dtype=torch.bool)
    return clean, losses.new_empty(lowest, dtype=torch.int64), losses.new_empty(highest, dtype=torch.int64)


_op = Op(
    __name__,
    reference.mean_split,
    "Tensor losses, int lowest, int highest, float? threshold",
    _allocate,
    returns="(Tensor, Tensor, Tensor)",
    triton_rows=16_384,
)


def mean_split(
    losses: Tensor, lowest: int, highest: int, *, threshold: float | None = None, backend: Backend = "auto"
) -> Split:
    """NLOCL's Eqs. 4 to 6: split samples at their mean loss, and pick the surest of each side.

    Equal losses are picked in index order. NaN is the highest loss, and only finite losses count toward the mean.

    Args:
        losses: `[samples]`.
        lowest: How many clean samples to pick: the paper's N1.
        highest: How many noisy samples to pick: the paper's N2.
        threshold: Where to split, in place of the mean.
    """
    check("losses", losses, FLOATS, "samples")
    check_count("lowest", lowest)
    check_count("highest", highest)
    return Split(*_op(losses.detach(), lowest, highest, threshold, backend=backend))
