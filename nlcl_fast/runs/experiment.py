"""Runs a learner on a stream, and keeps the run in a folder if it is given one."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from nlcl_fast.engine.libraries import loading_libraries
from nlcl_fast.errors import InputError
from nlcl_fast.learner import scores, storage
from nlcl_fast.learner.core import Core
from nlcl_fast.learner.options import LearnerOptions, parse
from nlcl_fast.learner.snapshot import restore, snapshot
from nlcl_fast.ops.backends import resolve
from nlcl_fast.runs import board, metrics, privileges
from nlcl_fast.runs.checkpoint import Checkpoint, RunState
from nlcl_fast.runs.config import RunConfig
from nlcl_fast.runs.loop import BadSample, Cursor, Loop
from nlcl_fast.runs.meter import Meter
from nlcl_fast.runs.monitor import Monitor, Point, stops
from nlcl_fast.runs.results import Result, versions
from nlcl_fast.runs.streams import Source, digest, open_stream

Progress = Callable[[int, int], None]
"""Told the samples that are done, and their total."""


class Stopped(Exception):
    """Raised by a `Progress` to end the run. The run is stored first."""


class Experiment:
    """Making one checks the options and opens the data. Nothing is written until it runs."""

    def __init__(self, config: RunConfig, checkpoint: Checkpoint | None = None, source: Source | None = None) -> None:
        if config.tensorboard:
            board.check_installed()
        self.config = config
        self._digests: dict[int | None, int] = {}
        self.core = core = _learner(config, checkpoint)
        columns = config.columns._replace(features=core.form.columns if core.form else None)
        with loading_libraries(core.engine):
            stream, self._truth, style = open_stream(config, columns, source)
        truth = self._truth.labels
        self._label_noise = None if truth is None else 100 * float((truth != stream.arrivals.labels).mean())
        self.stream = privileges.as_told(core, stream, self._truth)
        if core.form is None:
            core.style = style
            privileges.grant(core, config, self.stream, self._truth)

        self._meter, self._inherited = Meter(core.engine), core.arrived
        self._history: list[Point] = []
        if checkpoint:
            run = checkpoint.run
            if self._digest(run.cursor.excused) != run.digest:
                raise InputError(
                    "the data has changed since the run was started; "
                    "restore it, or go on with the new data in a new run, through --from"
                )
            self._inherited, self._history = run.inherited, run.history
            if config.test != run.config.test:
                for point in self._history:
                    point.accuracy, point.accuracy_by_task = None, [None] * len(point.accuracy_by_task)
            self._meter.seconds |= run.seconds
            self._meter.peak_mib |= run.peak_mib
        else:
            core.names.sources.append(core.arrived)
            core.score_mark = scores.Mark()
        cursor = checkpoint.run.cursor if checkpoint else Cursor()
        self.loop = Loop(core, self.stream, cursor, config.skip_bad, stops(config, self.stream))
        if len(core.vocabulary.classes) < 2:
            raise InputError(
                f"a stream needs at least two classes, but this one has only {core.vocabulary.classes[0]!r}"
            )
        self._monitor = Monitor(core, config, self.stream, self._truth, self._inherited)

    @classmethod
    def of(cls, given: Mapping[str, Any], resumed: Path | None = None, source: Source | None = None) -> "Experiment":
        """From the options that a user gave. A run that left no checkpoint in `resumed` starts afresh."""
        if resumed and (resumed / storage.FILE_NAME).exists():
            checkpoint = Checkpoint.read(resumed)
            return cls(checkpoint.config_with(given), checkpoint, source)
        if resumed and "data" not in given:
            raise InputError(f"there is no run to resume in {resumed}")
        if "start_from" in given and (
            fixed := [n for n in LearnerOptions.model_fields if given.get(n) and n != "seed"]
        ):
            raise InputError(f"--from goes on with a learner as it is, so its {fixed[0]} cannot be chosen")
        return cls(parse(RunConfig, given), None, source)

    def run(self, progress: Progress = lambda _done, _total: None, folder: Path | None = None) -> Result:
        def measure() -> None:
            self._history.append(self._point(self._monitor.marks_so_far(self.loop.cursor.arrived), folder))

        if folder:
            self.core.score_log = scores.ScoreLog(folder / scores.FILE_NAME, self.core.score_mark)
        saved_at = self._save(folder)
        try:
            for _ in self.loop.steps(self._meter, measure):
                progress(*self.loop.progress)
                if time.monotonic() - saved_at >= self.config.save_every:
                    saved_at = self._save(folder)
        except (Stopped, BadSample):
            self._save(folder)
            raise
        self._save(folder)
        result = self._result(folder)
        if folder:
            result.write(folder)
        return result

    def _digest(self, excused: int | None) -> int:
        if excused not in self._digests:
            self._digests[excused] = digest(self.stream, excused)
        return self._digests[excused]

    def _save(self, folder: Path | None) -> float:
        if folder:
            meter, cursor = self._meter, self.loop.cursor
            meter.read()
            run = RunState(
                config=self.config,
                digest=self._digest(cursor.excused),
                cursor=cursor,
                history=self._history,
                inherited=self._inherited,
                seconds=meter.seconds,
                peak_mib=meter.peak_mib,
            )
            header, tensors = snapshot(self.core)
            storage.write(folder / storage.FILE_NAME, header | {"run": run.model_dump(mode="json")}, tensors)
        return time.monotonic()

    def _point(self, marks: metrics.Marks | None, folder: Path | None) -> Point:
        point = self._monitor.point(self.loop.cursor, marks)
        if folder and self.config.tensorboard:
            board.log(folder, point)
        return point

    def _result(self, folder: Path | None) -> Result:
        core, truth, meter, cursor, examiner = (
            self.core,
            self._truth,
            self._meter,
            self.loop.cursor,
            self._monitor.examiner,
        )
        if core.method is None:
            raise InputError(f"no sample could be learned: {next(iter(cursor.skipped.values()))}")
        core.check_weights()
        marks = examiner.mark(core) if examiner else None
        if marks and marks.faults and not self.config.skip_bad:
            raise InputError(f"{marks.faults[0]}; repair it or add --skip-bad, and test with --resume")
        history = [*self._history, last := self._point(marks, folder)]
        matrix, curve = self._monitor.matrix(history), [p.accuracy for p in history if p.accuracy is not None]
        by_class = examiner.by_class(marks) if examiner and marks else {}
        resolved = {"device": str(core.engine.device), "precision": core.engine.precision, **dict(core.options)}
        return Result(
            accuracy=last.accuracy,
            accuracy_by_class=[by_class.get(label) for label in core.vocabulary.classes],
            average_accuracy=fmean(curve) if len(curve) > 1 else None,
            task_matrix=matrix,
            forgetting=metrics.forgetting(matrix) if matrix else None,
            history=history,
            memory_purity=last.memory_purity,
            memory_balance=last.memory_balance,
            memory_by_class=metrics.memory_counts(core).tolist(),
            label_noise=self._label_noise,
            classes=core.vocabulary.classes,
            samples_seen=core.learned,
            samples_stored=core.method.peak_stored,
            steps=core.method.steps_taken,
            scaled=core.method.settings != core.options.method_settings,
            skipped=list(dict.fromkeys([*cursor.skipped.values(), *(marks.faults if marks else ())])),
            train_seconds=sum(meter.seconds.values()),
            train_seconds_by_stage=meter.seconds,
            peak_memory_mib=max(meter.peak_mib.values()),
            peak_memory_mib_by_stage=meter.peak_mib,
            privileges=list(privileges.granted(core, truth)),
            backend=resolve("auto", core.engine.device.type),
            config=self.config.model_copy(update=resolved | {"seed": self.config.seed}).model_dump(mode="json"),
            versions=versions(),
        )


def _learner(config: RunConfig, checkpoint: Checkpoint | None) -> Core:
    if checkpoint:
        return restore(checkpoint.header, checkpoint.tensors, config.device, config.precision)
    if config.start_from:
        return restore(*storage.read(storage.located(config.start_from)), config.device, config.precision)
    return Core(config.learner_options, config.device, config.precision, weights=config.weights or True)
