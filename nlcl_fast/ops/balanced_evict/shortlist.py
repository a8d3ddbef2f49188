"""Triton kernels for a few evictions from many samples, in time that is linear in their number.

The classes are counted. Then each block of samples applies the rule to itself, but with the sizes of the whole classes.
Its victims include all of its true ones, so the same is done with the victims, until they fit in one block.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nlcl_fast.ops.triton_common import NAN_KEY, await_inputs, sort_key
from nlcl_fast.ops.triton_launch import launch, launch_early, next_power_of_2

_BLOCK, _WARPS = 1024, 4
_COMMON, _DIRECT = tl.constexpr(32), tl.constexpr(2**16)
"""Labels below the first are added up within each block. Those from the second on are hashed."""
_MOST, _MOST_LABEL = tl.constexpr(2**31 - 1), tl.constexpr(2**63 - 1)


@triton.jit
def _scattered(label: tl.tensor) -> tl.tensor:
    """Counters in one cache line would wait for each other."""
    return (label * 1031 & (_DIRECT - 1)).to(tl.int32)


@triton.jit
def _counters(labels: tl.tensor, label: tl.tensor, index: tl.tensor, table: tl.tuple) -> tl.tensor:
    """Each sample's class's. The first sample to reach a bucket claims it, by leaving its index + 1 there."""
    sizes, claims, buckets = table
    place, searching = _scattered(label), label >= _DIRECT
    if tl.max(searching.to(tl.int32)) > 0:
        bucket = ((label * 0x1E3779B97F4A7C15 >> 32) & _MOST).to(tl.int32) % buckets
        while tl.max(searching.to(tl.int32)) > 0:
            claim = tl.atomic_cas(claims + bucket, tl.zeros_like(index), tl.where(searching, index + 1, 0), "relaxed")
            searching &= claim != 0
            searching &= tl.load(labels + claim - 1, mask=searching, other=0) != label
            bucket = (bucket + searching.to(tl.int32)) % buckets
        place = tl.where(label >= _DIRECT, _DIRECT + bucket, place)
    return sizes + place


@triton.jit
def _load_samples(labels: tl.tensor, scores: tl.tensor, index: tl.tensor, present: tl.tensor) -> tuple[tl.tensor, ...]:
    """Labels and keys, which are alike for all empty places, and which samples count toward their class."""
    label = tl.maximum(tl.load(labels + index, mask=present, other=-1), -1)
    key = tl.where(label < 0, NAN_KEY, sort_key(tl.load(scores + index, mask=present, other=0)))
    return label, key, key != NAN_KEY


@triton.jit
def _tally(
    labels: tl.tensor, scores: tl.tensor, table: tl.tuple, keep: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    label, _, scored = _load_samples(labels, scores, index, index < count)
    tl.store(keep + index, label >= 0, mask=index < count)
    common = tl.histogram(tl.minimum(label, _COMMON - 1).to(tl.int32), _COMMON, scored & (label < _COMMON))
    tl.atomic_add(table[0] + _scattered(tl.arange(0, _COMMON)), common, common > 0, "relaxed")
    tl.atomic_add(_counters(labels, label, index, table), 1, scored & (label >= _COMMON), "relaxed")


@triton.jit
def _worst_of(some: tl.tensor, key: tl.tensor) -> tl.tensor:
    return some & (key == tl.max(tl.where(some, key, -_MOST)))


@triton.jit
def _place_arrivals(
    labels: tl.tensor, victims: tl.tensor, slots: tl.tensor, arrivals: tl.tensor, capacity: tl.tensor
) -> None:
    arrival = tl.arange(0, victims.shape[0])
    admitted = tl.load(labels + capacity + arrival, mask=arrival < arrivals, other=-1) >= 0
    admitted &= tl.max((victims[None, :] == capacity + arrival[:, None]).to(tl.int32), 1) == 0
    earlier_victims = tl.sum((victims[None, :] < victims[:, None]).to(tl.int32), 1)
    its_vacancy = earlier_victims[None, :] + 1 == tl.cumsum(admitted.to(tl.int32), 0)[:, None]
    slot = tl.min(tl.where(its_vacancy, victims[None, :], _MOST), 1)
    tl.store(slots + arrival, tl.where(admitted, slot, capacity + arrival), mask=arrival < arrivals)


@triton.jit
def _shortlist(
    labels: tl.tensor,
    scores: tl.tensor,
    table: tl.tuple,
    candidates: tl.tensor,
    count: tl.tensor,
    shortlist: tl.tensor,
    keep: tl.tensor,
    slots: tl.tensor,
    arrivals: tl.tensor,
    capacity: tl.tensor,
    TIES_BY_SCORE: tl.constexpr,
    TURNS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Takes `count` samples, or `candidates` that name them. Without a `shortlist` to write, its victims are final."""
    await_inputs()
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    present = index < count
    if candidates is not None:
        index = tl.load(candidates + index, mask=present, other=_MOST)
        present = index != _MOST
    label, key, scored = _load_samples(labels, scores, index, present)
    # A sample that is not counted goes before any class's. One that has gone has a size of 0.
    size = tl.where(present, tl.load(_counters(labels, label, index, table), mask=scored, other=_MOST), 0)

    victims = tl.full([TURNS], _MOST, tl.int32)
    for turn in range(arrivals):
        most = tl.max(size)
        largest = size == most
        tied = _worst_of(largest, key) if TIES_BY_SCORE else largest
        members = largest & (label == tl.min(tl.where(tied, label, _MOST_LABEL)))
        victim = tl.min(tl.where(members & tied if TIES_BY_SCORE else _worst_of(members, key), index, _MOST))
        size = tl.where(index == victim, 0, size - (members & scored).to(tl.int32))
        victims = tl.where((tl.arange(0, TURNS) == turn) & (most > 0), victim, victims)

    if shortlist is None:
        tl.store(keep + victims, False, mask=victims != _MOST)
        _place_arrivals(labels, victims, slots, arrivals, capacity)
    else:
        tl.store(shortlist + tl.program_id(0) * TURNS + tl.arange(0, TURNS), victims)


def evict_few(labels: Tensor, scores: Tensor, capacity: int, ties_by_score: bool, keep: Tensor, slots: Tensor) -> None:
    count, arrivals = labels.shape[0], slots.shape[0]
    buckets, turns = count + count // 2, next_power_of_2(max(arrivals, 16))
    memory = labels.new_zeros(_DIRECT.value + 2 * buckets, dtype=torch.int32)
    samples = labels, scores, (memory, memory[-buckets:], buckets)
    launch(_tally, (-(-count // _BLOCK),), *samples, keep, count, _BLOCK, num_warps=_WARPS)

    candidates = None
    while count:
        blocks = -(-count // _BLOCK)
        shortlist = memory.new_empty(blocks * turns) if blocks > 1 else None
        args = *samples, candidates, count, shortlist, keep, slots, arrivals, capacity, ties_by_score, turns, _BLOCK
        launch_early(_shortlist, (blocks,), *args, num_warps=_WARPS)
        candidates, count = shortlist, 0 if shortlist is None else len(shortlist)
