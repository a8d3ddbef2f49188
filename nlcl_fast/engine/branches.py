"""Work that can run side by side, as the branches of a CUDA graph. One kernel of a small batch cannot fill a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

_LANES = 4
"""Each one that multiplies matrices keeps a workspace of up to 32 MiB."""
_allowed = ContextVar("branches_allowed", default=False)


@contextmanager
def branching_from(stream: torch.cuda.Stream) -> Iterator[None]:
    """Work on `stream`, and allow branches. Only a graph gains from them: an eager step waits for Python."""
    token = _allowed.set(True)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        _allowed.reset(token)


def can_branch() -> bool:
    return _allowed.get()


@cache
def trunk(device: torch.device, _thread: int) -> torch.cuda.Stream:
    """What a thread's graphs branch from. Learners share it, as the workspaces of new streams would outlive them."""
    return torch.cuda.Stream(device)


@cache
def _stream(parent: torch.cuda.Stream, lane: int) -> torch.cuda.Stream:
    """Always the same, since memory that one stream has freed is of no use to another."""
    return torch.cuda.Stream(parent.device)


def branch(lane: int = 0) -> torch.cuda.Stream:
    """A stream that goes on from all that the current one has been given."""
    parent = torch.cuda.current_stream()
    stream = _stream(parent, lane)
    stream.wait_stream(parent)
    return stream


def together(*calls: Callable[[], Any]) -> list[Any]:
    """Each call's result. None of them may change a tensor that another uses. The last stays on the current stream."""
    if not can_branch():
        return [call() for call in calls]
    lanes = [parent := torch.cuda.current_stream(), *map(branch, range(1, min(len(calls), _LANES)))]
    results = []
    for position, call in enumerate(calls, 1):
        with torch.cuda.stream(lanes[(len(calls) - position) % _LANES]):
            results.append(call())
    for lane in lanes[1:]:
        parent.wait_stream(lane)
    return results
