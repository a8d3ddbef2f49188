"""The one loop that feeds a stream to any learner. It has no access to true labels or test data."""

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from nlcl_fast.data.stream import Stream
from nlcl_fast.methods import Method
from nlcl_fast.runs.meter import Meter

Progress = Callable[[int, int], None]
"""Told the samples that are done, and their total. Those of memory epochs count."""

_SENT_AT_ONCE = 1024


def _batches(method: Method[Any], stream: Stream, start: int, stop: int) -> Iterator[tuple[Tensor, Tensor]]:
    batch = method.settings.batch
    block = max(_SENT_AT_ONCE // batch, 1) * batch
    for first in range(start, stop, block):
        part = slice(first, min(first + block, stop))
        x = method.engine.send(stream.pictures[stream.rows[part]])
        y = method.engine.send(torch.from_numpy(stream.labels[part]))
        yield from zip(x.split(batch), y.split(batch), strict=True)


def learn(method: Method[Any], stream: Stream, meter: Meter, progress: Progress) -> None:
    sizes = [size for size in stream.task_sizes if size] if method.knows_task_boundaries else [len(stream.rows)]
    ends = list(accumulate(sizes))
    done, total = 0, ends[-1] + sum(map(method.rehearsed_after, ends))
    for start, stop in pairwise([0, *ends]):
        with meter.stage("stream"):
            for x, y in _batches(method, stream, start, stop):
                method.observe(x, y)
                progress(done := done + len(x), total)
        with meter.stage("memory"):
            for rehearsed in method.end_task():
                progress(done := done + rehearsed, total)
