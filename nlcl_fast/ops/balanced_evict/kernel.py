"""All programs work out when their samples would be evicted. The last to finish cuts that order at the capacity.

That compares all pairs, so a few evictions from many samples go to `shortlist` instead.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.balanced_evict import FEW_EVICTIONS
from nlcl_fast.ops.balanced_evict.shortlist import evict_few
from nlcl_fast.ops.triton_common import NAN_KEY, sort_key
from nlcl_fast.ops.triton_launch import launch, next_power_of_2

_OWN, _OTHERS, _WARPS = 4, 1024, 8
_PAIRS_AN_EVICTION = 2**18
"""An estimate of how many comparisons take as long as each of `shortlist`'s evictions."""
NEVER_KEPT = tl.constexpr(0x7FFFFFFF)


@triton.jit
def _eviction_order(
    labels: tl.tensor,
    scores: tl.tensor,
    index: tl.tensor,
    count: tl.tensor,
    TIES_BY_SCORE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """A distinct number for each sample, from its level and its place in the ties. Higher ones are evicted sooner."""
    label = tl.load(labels + index, mask=index < count, other=-1)
    key = sort_key(tl.load(scores + index, mask=index < count, other=0))
    level, place = tl.zeros([index.shape[0], BLOCK], tl.int32), tl.zeros([index.shape[0], BLOCK], tl.int32)
    for first in range(0, count, BLOCK):
        others = first + tl.arange(0, BLOCK)
        other_label = tl.load(labels + others, mask=others < count, other=-1)[None, :]
        other_key = sort_key(tl.load(scores + others, mask=others < count, other=0))[None, :]
        same_class, later = other_label == label[:, None], others[None, :] > index[:, None]
        lower, equal = other_key < key[:, None], other_key == key[:, None]
        level += (same_class & (lower | (equal & later))).to(tl.int32)
        wins_tie = (other_label > label[:, None]) | (same_class & later)
        if TIES_BY_SCORE:
            wins_tie = lower | (equal & wins_tie)
        place += (wins_tie & (other_label >= 0)).to(tl.int32)
    return tl.where(label < 0, NEVER_KEPT, tl.where(key == NAN_KEY, count, tl.sum(level, 1)) * count + tl.sum(place, 1))


@triton.jit
def _balanced_evict(
    labels: tl.tensor,
    scores: tl.tensor,
    keep: tl.tensor,
    slots: tl.tensor,
    workspace: tl.tensor,
    count: tl.tensor,
    capacity: tl.tensor,
    octal_digits: tl.tensor,
    TIES_BY_SCORE: tl.constexpr,
    OWN: tl.constexpr,
    OTHERS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    orders, vacancies, finished = workspace, workspace + count, workspace + 2 * count
    own = tl.program_id(0) * OWN + tl.arange(0, OWN)
    tl.store(orders + own, _eviction_order(labels, scores, own, count, TIES_BY_SCORE, OTHERS), mask=own < count)
    tl.debug_barrier()

    if tl.atomic_add(finished, 1, sem="acq_rel") == tl.num_programs(0) - 1:
        tl.debug_barrier()
        index = tl.arange(0, SPAN)
        # Other multiprocessors wrote these, so read past this one's cache.
        order = tl.load(orders + index, mask=index < count, other=NEVER_KEPT, cache_modifier=".cg")
        cut = tl.zeros([], tl.int32)
        for digit in range(octal_digits):
            higher = cut + (tl.arange(0, 8) << 3 * (octal_digits - 1 - digit))
            cut = tl.max(tl.where(tl.sum((order[None, :] < higher[:, None]).to(tl.int32), 1) <= capacity, higher, 0))
        kept = order < cut
        tl.store(keep + index, kept, mask=index < count)

        arrival = (index >= capacity) & (index < count)
        vacant, admitted = ~kept & (index < capacity), kept & arrival
        tl.store(vacancies + tl.cumsum(vacant.to(tl.int32), 0) - 1, index, mask=vacant)
        tl.debug_barrier()
        slot = tl.load(vacancies + tl.cumsum(admitted.to(tl.int32), 0) - 1, mask=admitted, other=0)
        tl.store(slots + index - capacity, tl.where(admitted, slot, index), mask=arrival)


def balanced_evict(
    labels: Tensor, scores: Tensor, capacity: int, ties_by_score: bool, keep: Tensor, slots: Tensor
) -> None:
    count, evictions, labels, scores = labels.shape[0], slots.shape[0], labels.contiguous(), scores.contiguous()
    if 0 < evictions <= FEW_EVICTIONS and count**2 > _PAIRS_AN_EVICTION * evictions:
        evict_few(labels, scores, capacity, ties_by_score, keep, slots)
        return
    workspace = labels.new_zeros(2 * count + 1, dtype=torch.int32)
    span = next_power_of_2(max(count, 128))
    launch(
        _balanced_evict,
        (-(-count // _OWN),),
        *(labels, scores, keep, slots, workspace),
        *(count, capacity, -(-(count * (count + 1)).bit_length() // 3)),
        TIES_BY_SCORE=ties_by_score,
        OWN=_OWN,
        OTHERS=_OTHERS,
        SPAN=span,
        num_warps=max(span // 1024, _WARPS),
    )
