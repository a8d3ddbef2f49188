"""Audits the labels of a stored run."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nlcl_fast.data.part import Part
from nlcl_fast.errors import InputError
from nlcl_fast.learner import scores
from nlcl_fast.learner.audit import ON_ARRIVAL, Audit, judged
from nlcl_fast.learner.core import Core
from nlcl_fast.learner.snapshot import restore
from nlcl_fast.runs import privileges
from nlcl_fast.runs.checkpoint import Checkpoint
from nlcl_fast.runs.results import RESULT_FILE
from nlcl_fast.runs.streams import digest, open_stream


class Audited(NamedTuple):
    core: Core
    arrived: scores.Opinions
    """One for each arrival, so a sample has one for each pass."""
    items: list[str | int]
    source: Part | None
    """The same arrivals, if they can be read again."""
    basis: str

    @classmethod
    def open(cls, run: Path, rescore: bool, device: str) -> "Audited":
        if not run.is_dir():
            raise InputError(f"{run} is not a run's folder")
        checkpoint = Checkpoint.read(run)
        core = restore(checkpoint.header, checkpoint.tensors, device, "auto")
        arrived, items = scores.read_scores(run / scores.FILE_NAME, core.score_mark)
        if not items:
            raise InputError(f"the run in {run} has learned no samples yet")
        core.check_weights()
        source, basis = None, ON_ARRIVAL
        if rescore:
            try:
                source, basis = _read_again(core, checkpoint, len(items)), "the final model"
            except (InputError, OSError) as error:
                basis += f". The data cannot be read again: {error}"
        if not (run / RESULT_FILE).exists():
            basis += ". The run is unfinished, and these are the samples so far"
        if "clean labels" in core.method_type.privileges:
            basis += f". {core.options.method} was given true labels where they are known"
        return cls(core, arrived, items, source, basis)

    def firsts(self) -> list[int]:
        """Where each sample first came."""
        places: dict[tuple[str | int, int], int] = {}
        for at, sample in enumerate(zip(self.items, self.arrived["label"].tolist(), strict=True)):
            places.setdefault(sample, at)
        return list(places.values())

    def audit(self) -> Audit:
        core, firsts = self.core, np.array(self.firsts())
        opinions = self.arrived[firsts]
        if self.source:
            assert core.form is not None
            done = 0
            for rows, samples, faults in self.source.samples.read_ahead(self.source.rows[firsts], core.form):
                block, readable = (
                    opinions[done : (done := done + len(rows))],
                    np.delete(np.arange(len(rows)), list(faults)),
                )
                block[readable] = judged(core, samples, block["label"].astype(np.int64))[readable]
        items, memory = [self.items[at] for at in firsts], core.remembered() if self.source else ()
        return Audit.of(opinions, items, core.vocabulary.classes, self.basis, memory)


def _read_again(core: Core, checkpoint: Checkpoint, learned: int) -> Part:
    assert core.form is not None
    config, cursor = checkpoint.run.config.model_copy(update={"test": None, "download": False}), checkpoint.run.cursor
    stream, truth, _ = open_stream(config, config.columns._replace(features=core.form.columns))
    stream = privileges.as_told(core, stream, truth)
    if digest(stream, cursor.excused) != checkpoint.run.digest:
        raise InputError("it has changed")
    return stream.arrivals.take(np.delete(np.arange(cursor.arrived), list(cursor.skipped))[:learned])


def audit(run: str | os.PathLike[str], *, rescore: bool = True, device: str = "auto") -> Audit:
    """Which labels of a run's stream are likely to be wrong.

    With `rescore`, the data is read again and scored by the final model. If it has gone or changed, and without
    `rescore`, the scores are those that were recorded as the samples arrived.
    """
    return Audited.open(Path(run), rescore, device).audit()
