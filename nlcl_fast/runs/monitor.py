"""Measures a learner along its stream, and leaves it exactly as it was."""

from itertools import accumulate

import numpy as np
from pydantic import BaseModel

from nlcl_fast.data.part import label_indices
from nlcl_fast.data.stream import Stream, Truth
from nlcl_fast.learner.core import Core
from nlcl_fast.learner.snapshot import restore, snapshot
from nlcl_fast.runs import metrics
from nlcl_fast.runs.config import RunConfig
from nlcl_fast.runs.loop import Cursor

_MOST_TASKS = 100
"""The matrix takes the square of this, and a test for each."""


class Point(BaseModel):
    arrived: int
    accuracy: float | None
    accuracy_by_task: list[float | None]
    memory_purity: float | None
    memory_balance: float | None


def _task_ends(config: RunConfig, stream: Stream) -> list[int]:
    ends = list(accumulate(filter(None, stream.task_sizes)))
    return ends if len(ends) <= _MOST_TASKS and config.passes == 1 else ends[-1:]


def stops(config: RunConfig, stream: Stream) -> list[int]:
    """Where to measure: at the end of each task, and evenly within them until there are `points`."""
    ends = _task_ends(config, stream)
    each = -(-config.points // len(ends))
    return sorted(
        {a + (b - a) * (n + 1) // each for a, b in zip([0, *ends], ends, strict=False) for n in range(each)} - {0}
    )


class Monitor:
    def __init__(self, core: Core, config: RunConfig, stream: Stream, truth: Truth, inherited: int) -> None:
        self._core, arrivals, self.task_ends = core, stream.arrivals, _task_ends(config, stream)
        self.examiner = metrics.Examiner(core, truth.test) if truth.test else None
        self._wrong = None if truth.labels is None or inherited else truth.labels != arrivals.labels
        learned = label_indices([core.vocabulary.spelled(c) for c in arrivals.classes], core.vocabulary.classes)
        self._labels = learned[arrivals.labels]
        homes = metrics.home_tasks(self._labels, np.diff([0, *self.task_ends]).tolist(), len(core.vocabulary.classes))
        self._test_tasks = np.append(homes, -1)[self.examiner.indices] if self.examiner else homes[:0]
        self._first_arrivals = np.unique(self._labels, return_index=True)[1]

    def marks_so_far(self, arrived: int) -> metrics.Marks | None:
        """A method that only trains at the end is tested as a copy that has done so, and only after a task."""
        core = self._core
        if self.examiner is None or core.method is None:
            return None
        if core.method.trains_last:
            if arrived not in self.task_ends or core.method.fixed_memory:
                return None
            core = restore(*snapshot(core), str(core.engine.device), core.engine.precision)  # type: ignore[arg-type]
            for _ in core.end_task():
                pass
        return self.examiner.mark(core)

    def point(self, cursor: Cursor, marks: metrics.Marks | None) -> Point:
        tasks = range(len(self.task_ends) if len(self.task_ends) > 1 else 0)
        counts, seen = metrics.memory_counts(self._core), int((self._first_arrivals < cursor.arrived).sum())
        return Point(
            arrived=cursor.arrived,
            accuracy=marks.accuracy() if marks else None,
            accuracy_by_task=[marks.accuracy(self._test_tasks == task) if marks else None for task in tasks],
            memory_purity=None
            if self._wrong is None
            else metrics.memory_purity(self._core, self._wrong, cursor.skipped),
            memory_balance=metrics.balance(counts, seen),
        )

    def matrix(self, history: list[Point]) -> list[list[float | None]] | None:
        rows = [point.accuracy_by_task for point in history if point.arrived in self.task_ends]
        return rows if len(rows) > 1 and any(value is not None for value in rows[-1]) else None
