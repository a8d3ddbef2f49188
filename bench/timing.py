"""Times contenders in turns, so that a machine whose speed drifts slows them all alike."""

import time
from itertools import accumulate
from statistics import median, quantiles

import torch

from nlcl_fast.engine.graph import CudaRecorder

TURNS, SECONDS_A_TURN = 9, 0.004 if torch.cuda.is_available() else 0.02
SLOW_TURNS, SLOW_SECONDS = 3, 0.2


def _seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def _peak_bytes(call):
    """Of the tensors that one call makes."""
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate([0, *(event.nbytes() for event in events if event.name() == "[memory]")]))


def as_graph(call):
    """A call that replays this one on the GPU, or None if this one waits for the device."""
    recorder = CudaRecorder(torch.device("cuda"))
    call()
    return recorder.capture(call)[1] if recorder.rehearse(call)[1] else None


def measure(contenders, with_memory):
    """By name: the first call's seconds, the median and quartiles of later ones, and the peak of memory."""
    cold = {name: _seconds(call) for name, call in contenders.items()}
    turns = {name: [_seconds(call)] for name, call in contenders.items()}
    slow = max(first for (first,) in turns.values()) > SLOW_SECONDS
    repeats = {name: max(int(SECONDS_A_TURN / first), 1) for name, (first,) in turns.items()}
    for _ in range((SLOW_TURNS if slow else TURNS) - 1):
        for name, call in contenders.items():
            turns[name].append(_seconds(call, repeats[name]))
    return {
        name: {
            "cold": cold[name],
            "median": median(turns[name]),
            "quartiles": quantiles(turns[name], method="inclusive")[::2],
            "peak_bytes": _peak_bytes(call) if with_memory else None,
        }
        for name, call in contenders.items()
    }
