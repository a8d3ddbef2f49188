import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import sort_key
from nlcl_fast.ops.triton_launch import launch

_OWN = 16


@triton.jit
def _finite_mean(losses: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    total, finite = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.int32)
    for first in range(0, count, BLOCK):
        index = first + tl.arange(0, BLOCK)
        loss = tl.load(losses + index, mask=index < count, other=float("inf")).to(tl.float32)
        counts = tl.abs(loss) < float("inf")
        total += tl.where(counts, loss, 0.0).to(tl.float64)
        finite += counts.to(tl.int32)
    return tl.sum(total) / tl.sum(finite).to(tl.float64)


@triton.jit
def _count_below(losses: tl.tensor, count: tl.tensor, bound: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    below = tl.zeros([BLOCK], tl.int32)
    for first in range(0, count, BLOCK):
        index = first + tl.arange(0, BLOCK)
        loss = tl.load(losses + index, mask=index < count, other=float("inf")).to(tl.float32)
        below += (loss.to(tl.float64) < bound).to(tl.int32)
    return tl.sum(below)


@triton.jit
def _mean_split(
    losses: tl.tensor,
    threshold: tl.tensor,
    clean: tl.tensor,
    clean_picks: tl.tensor,
    noisy_picks: tl.tensor,
    count: tl.tensor,
    lowest: tl.tensor,
    highest: tl.tensor,
    OWN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program ranks its own samples until none can be picked, and pads the same positions of the picks."""
    bound = _finite_mean(losses, count, 4 * BLOCK) if threshold is None else tl.cast(threshold, tl.float32)
    index = tl.program_id(0) * OWN + tl.arange(0, OWN)
    present = index < count
    loss = tl.load(losses + index, mask=present, other=0).to(tl.float32)
    below = loss.to(tl.float64) < bound
    # Noisy samples rank from the top.
    direction = tl.where(below, 1, -1)[:, None]
    key = sort_key(loss)[:, None] * direction

    rank, picks, first = tl.zeros([OWN], tl.int32), tl.where(below, lowest, highest), 0
    while (first < count) & (tl.min(rank - picks) < 0):
        others = first + tl.arange(0, BLOCK)
        other_key = sort_key(tl.load(losses + others, mask=others < count, other=0))[None, :] * direction
        ahead = (other_key < key) | ((other_key == key) & (others[None, :] < index[:, None]))
        rank += tl.sum((ahead & (others[None, :] < count)).to(tl.int32), 1)
        first += BLOCK

    tl.store(clean + index, below, mask=present)
    tl.store(clean_picks + rank, index, mask=present & below & (rank < lowest))
    tl.store(noisy_picks + rank, index, mask=present & ~below & (rank < highest))
    if tl.program_id(0) * OWN < tl.maximum(lowest, highest):
        clean_count = _count_below(losses, count, bound, 4 * BLOCK)
        tl.store(clean_picks + index, -1, mask=(index >= clean_count) & (index < lowest))
        tl.store(noisy_picks + index, -1, mask=(index >= count - clean_count) & (index < highest))


def mean_split(losses: Tensor, lowest: int, highest: int, threshold: float | None, *outputs: Tensor) -> None:
    count = losses.shape[0]
    grid = (-(-max(count, lowest, highest) // _OWN),)
    launch(_mean_split, grid, losses.contiguous(), threshold, *outputs, count, lowest, highest, OWN=_OWN, BLOCK=512)
