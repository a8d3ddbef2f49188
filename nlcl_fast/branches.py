"""Work that can run side by side, as the branches of a CUDA graph. One kernel of a small batch cannot fill a GPU."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

_LANES = 5
"""Each one that multiplies matrices keeps a workspace of up to 32 MiB."""
_free_lane = ContextVar("free_lane", default=0)
"""The first that no enclosing call is using, or 0 where there are no branches."""


@contextmanager
def _working_on(stream: torch.cuda.Stream, free_lane: int) -> Iterator[None]:
    token = _free_lane.set(free_lane)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        _free_lane.reset(token)


def branching_from(stream: torch.cuda.Stream) -> AbstractContextManager[None]:
    """Work on `stream`, and allow branches. Only a graph gains from them: an eager step waits for Python."""
    return _working_on(stream, 1)


def can_branch() -> bool:
    return not torch.compiler.is_compiling() and _free_lane.get() > 0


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
    taken = range(_free_lane.get(), _free_lane.get() + min(len(calls), _LANES) - 1)
    lanes = [parent := torch.cuda.current_stream(), *map(branch, taken)]
    results = []
    for position, call in enumerate(calls, 1):
        with _working_on(lanes[(len(calls) - position) % _LANES], taken.stop):
            results.append(call())
    for lane in lanes[1:]:
        parent.wait_stream(lane)
    return results
