"""The one loop that feeds a stream to any learner. It has no access to true labels or test data."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from pydantic import BaseModel, Field

from nlcl_fast.data.stream import Stream
from nlcl_fast.errors import InputError
from nlcl_fast.learner.core import Core
from nlcl_fast.runs.meter import Meter


class BadSample(InputError):
    """The learner has learned everything before it, and can be stored."""


class Cursor(BaseModel):
    """How far a run has come."""

    arrived: int = 0
    rehearsed: int = 0
    stops_passed: int = 0
    skipped: dict[int, str] = Field(default_factory=dict)
    """Why each bad sample was, by its place in the stream."""
    excused: int | None = None
    """The row of the file that stopped the run, and may be repaired."""


class Loop:
    """It pauses at each of `pauses`, of which the learner notices nothing."""

    def __init__(self, core: Core, stream: Stream, cursor: Cursor, skip_bad: bool, pauses: Iterable[int] = ()) -> None:
        self._core, self._arrivals, self.cursor, self._skip_bad = core, stream.arrivals, cursor, skip_bad
        self._classes, self._form = core.prepare(stream.arrivals)
        told = "task boundaries" in core.method_type.privileges
        self._ends = list(accumulate(filter(None, stream.task_sizes))) if told else [sum(stream.task_sizes)]
        self._pauses = set(pauses) - {self._ends[-1]}

    @property
    def progress(self) -> tuple[int, int]:
        """The samples that are done, and their total. Those of memory epochs count."""
        method = self._core.method
        rehearsals = sum(map(method.rehearsed_after, self._ends)) if method else 0
        return self.cursor.arrived + self.cursor.rehearsed, self._ends[-1] + rehearsals

    def steps(self, meter: Meter, pause: Callable[[], None]) -> Iterator[None]:
        """Learn the rest of the stream. At each yield the learner and the cursor agree, and may be stored."""
        ends = set(self._ends)
        for stop in sorted(ends | self._pauses)[self.cursor.stops_passed :]:
            with meter.stage("stream"):
                yield from self._feed(stop)
                if stop in ends:
                    self._core.flush()
            if stop in ends:
                with meter.stage("memory"):
                    for rehearsed in self._core.end_task():
                        self.cursor.rehearsed += rehearsed
                        yield
            if stop in self._pauses:
                pause()
            self.cursor.stops_passed += 1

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
