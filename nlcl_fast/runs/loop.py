"""The one loop that feeds a stream to any learner. It has no access to true labels or test data."""

from collections.abc import Iterator
from itertools import accumulate

from pydantic import BaseModel, Field

from nlcl_fast.data.stream import Stream
from nlcl_fast.errors import InputError
from nlcl_fast.learner.core import Core
from nlcl_fast.methods import find_method
from nlcl_fast.runs.meter import Meter


class BadSample(InputError):
    """The learner has learned everything before it, and can be stored."""


class Cursor(BaseModel):
    """How far a run has come."""

    arrived: int = 0
    rehearsed: int = 0
    tasks_ended: int = 0
    skipped: dict[int, str] = Field(default_factory=dict)
    """Why each bad sample was, by its place in the stream."""
    excused: int | None = None
    """The row of the file that stopped the run, and may be repaired."""


class Loop:
    def __init__(self, core: Core, stream: Stream, cursor: Cursor, skip_bad: bool) -> None:
        self._core, self._arrivals, self.cursor, self._skip_bad = core, stream.arrivals, cursor, skip_bad
        self._classes, self._form = core.prepare(stream.arrivals)
        told = find_method(core.options.method).knows_task_boundaries
        self._ends = list(accumulate(filter(None, stream.task_sizes))) if told else [sum(stream.task_sizes)]

    @property
    def progress(self) -> tuple[int, int]:
        """The samples that are done, and their total. Those of memory epochs count."""
        method = self._core.method
        rehearsals = sum(map(method.rehearsed_after, self._ends)) if method else 0
        return self.cursor.arrived + self.cursor.rehearsed, self._ends[-1] + rehearsals

    def steps(self, meter: Meter) -> Iterator[None]:
        """Learn the rest of the stream. At each yield the learner and the cursor agree, and may be stored."""
        for stop in self._ends[self.cursor.tasks_ended :]:
            with meter.stage("stream"):
                yield from self._feed(stop)
                self._core.flush()
            with meter.stage("memory"):
                for rehearsed in self._core.end_task():
                    self.cursor.rehearsed += rehearsed
                    yield
            self.cursor.tasks_ended += 1

    def _feed(self, stop: int) -> Iterator[None]:
        arrivals, cursor = self._arrivals, self.cursor
        for rows, samples, faults in arrivals.samples.read_ahead(arrivals.rows[cursor.arrived : stop], self._form):
            first, items, at = cursor.arrived, arrivals.samples.items(rows), 0
            labels = [self._classes[label] for label in arrivals.labels[first : first + len(rows)].tolist()]
            for good_until in *sorted(faults), len(rows):
                while at < good_until:
                    batch = slice(at, at := min(at + self._core.wanted, good_until))
                    self._core.add(samples[batch], labels[batch], items[batch])
                    cursor.arrived = first + at
                    yield
                if at in faults:
                    self._pass_over(int(rows[at]), faults[at])
                    at += 1

    def _pass_over(self, row: int, fault: str) -> None:
        if not self._skip_bad:
            self.cursor.excused = row
            repair = "repair it or " if self._arrivals.samples.repairable else ""
            raise BadSample(f"{fault}; {repair}add --skip-bad, and go on with --resume")
        self.cursor.skipped[self.cursor.arrived] = fault
        self.cursor.arrived += 1
