"""Runs a learner on a stream, and keeps the run in a folder if it is given one."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nlcl_fast.errors import InputError
from nlcl_fast.learner import storage
from nlcl_fast.learner.core import Core
from nlcl_fast.learner.options import LearnerOptions, parse
from nlcl_fast.learner.snapshot import restore, snapshot
from nlcl_fast.methods import find_method
from nlcl_fast.ops.backends import resolve
from nlcl_fast.runs import metrics
from nlcl_fast.runs.checkpoint import Checkpoint, RunState
from nlcl_fast.runs.config import RunConfig
from nlcl_fast.runs.loop import BadSample, Cursor, Loop
from nlcl_fast.runs.meter import Meter
from nlcl_fast.runs.results import Result, versions
from nlcl_fast.runs.streams import digest, open_stream

Progress = Callable[[int, int], None]
"""Told the samples that are done, and their total."""


class Stopped(Exception):
    """Raised by a `Progress` to end the run. The run is stored first."""


class Experiment:
    """Making one checks the options and opens the data. Nothing is written until it runs."""

    def __init__(self, config: RunConfig, checkpoint: Checkpoint | None = None) -> None:
        self.config = config
        self._digests: dict[int | None, int] = {}
        self.core = core = _learner(config, checkpoint)
        columns = config.columns._replace(features=core.form.columns if core.form else None)
        self.stream, self._truth, style = open_stream(config, columns)
        if core.form is None:
            core.style = style

        self._meter, self._inherited = Meter(core.engine), core.arrived
        if checkpoint:
            run = checkpoint.run
            if self._digest(run.cursor.excused) != run.digest:
                raise InputError(
                    "the data has changed since the run was started; "
                    "restore it, or go on with the new data in a new run, through --from"
                )
            self._inherited = run.inherited
            self._meter.seconds |= run.seconds
            self._meter.peak_mib |= run.peak_mib
        else:
            core.names.sources.append(core.arrived)
        self.loop = Loop(core, self.stream, checkpoint.run.cursor if checkpoint else Cursor(), config.skip_bad)
        if len(core.vocabulary.classes) < 2:
            raise InputError(
                f"a stream needs at least two classes, but this one has only {core.vocabulary.classes[0]!r}"
            )
        if test := self._truth.test:
            metrics.check_test(core, test)

    @classmethod
    def of(cls, given: Mapping[str, Any], resumed: Path | None = None) -> "Experiment":
        """From the options that a user gave. A run that left no checkpoint in `resumed` starts afresh."""
        if resumed and (resumed / storage.FILE_NAME).exists():
            checkpoint = Checkpoint.read(resumed)
            return cls(checkpoint.config_with(given), checkpoint)
        if resumed and "data" not in given:
            raise InputError(f"there is no run to resume in {resumed}")
        if "start_from" in given and (
            fixed := [n for n in LearnerOptions.model_fields if given.get(n) and n != "seed"]
        ):
            raise InputError(f"--from goes on with a learner as it is, so its {fixed[0]} cannot be chosen")
        return cls(parse(RunConfig, given))

    def run(self, progress: Progress = lambda _done, _total: None, folder: Path | None = None) -> Result:
        saved_at = self._save(folder)
        try:
            for _ in self.loop.steps(self._meter):
                progress(*self.loop.progress)
                if time.monotonic() - saved_at >= self.config.save_every:
                    saved_at = self._save(folder)
        except (Stopped, BadSample):
            self._save(folder)
            raise
        self._save(folder)
        result = self._result()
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
                inherited=self._inherited,
                seconds=meter.seconds,
                peak_mib=meter.peak_mib,
            )
            header, tensors = snapshot(self.core)
            storage.write(folder / storage.FILE_NAME, header | {"run": run.model_dump(mode="json")}, tensors)
        return time.monotonic()

    def _result(self) -> Result:
        core, truth, meter, cursor = self.core, self._truth, self._meter, self.loop.cursor
        if core.method is None:
            raise InputError(f"no sample could be learned: {next(iter(cursor.skipped.values()))}")
        accuracy, untested = metrics.accuracy(core, truth.test, self.config.skip_bad) if truth.test else (None, [])
        wrong = None if truth.labels is None else truth.labels != self.stream.arrivals.labels
        resolved = {"device": str(core.engine.device), "precision": core.engine.precision, **dict(core.options)}
        return Result(
            accuracy=accuracy,
            memory_purity=None
            if wrong is None or self._inherited
            else metrics.memory_purity(core.method, wrong, cursor.skipped),
            label_noise=None if wrong is None else 100 * wrong.mean(),
            classes=core.vocabulary.classes,
            samples_seen=core.learned,
            samples_stored=core.method.stored,
            skipped=list(dict.fromkeys([*cursor.skipped.values(), *untested])),
            train_seconds=sum(meter.seconds.values()),
            train_seconds_by_stage=meter.seconds,
            peak_memory_mib=max(meter.peak_mib.values()),
            peak_memory_mib_by_stage=meter.peak_mib,
            privileges=["task boundaries"] if find_method(core.options.method).knows_task_boundaries else [],
            backend=resolve("auto", core.engine.device.type),
            config=self.config.model_copy(update=resolved | {"seed": self.config.seed}),
            versions=versions(),
        )


def _learner(config: RunConfig, checkpoint: Checkpoint | None) -> Core:
    if checkpoint:
        return restore(checkpoint.header, checkpoint.tensors, config.device, config.precision)
    if config.start_from:
        return restore(*storage.read(storage.located(config.start_from)), config.device, config.precision)
    return Core(config.learner_options, config.device, config.precision, weights=config.weights or True)
