"""What the command does with a stored learner: predict, list its memory, correct it and export it."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from nlcl_fast.data.columns import Columns
from nlcl_fast.data.sources import open_unlabelled
from nlcl_fast.data.spreadsheet_text import unguarded
from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError
from nlcl_fast.learner import storage
from nlcl_fast.learner.core import Core
from nlcl_fast.learner.snapshot import restore, snapshot
from nlcl_fast.runs.folder import claimed


def open_trained(run: Path, device: str = "cpu") -> Core:
    core = restore(*storage.read(storage.located(run)), device, "auto")
    if not core.arrived:
        raise InputError(f"the learner in {run} has seen no samples yet")
    if core.method is None:
        core.flush()
    return core


def predictions(
    core: Core, source: Path, path_column: str | None, skip: Callable[[str], None] | None
) -> Iterator[tuple[str, Label, float]]:
    """Each item, its likeliest class and that class's probability. `skip` is told of bad samples."""
    assert core.form is not None
    samples = open_unlabelled(source, Columns(path=path_column, features=core.form.columns, skip_bad=skip is not None))
    for rows, block, faults in samples.read_ahead(np.arange(len(samples)), core.form):
        for fault in faults.values():
            if skip is None:
                raise InputError(f"{fault}; repair it or add --skip-bad")
            skip(fault)
        confidences, indices = (column.tolist() for column in core.best(block))
        for at, item in enumerate(samples.items(rows)):
            if at not in faults:
                yield item, core.vocabulary.classes[indices[at]], confidences[at]


def relabel(run: Path, corrections_file: Path) -> tuple[int, list[Label]]:
    """Returns how many labels differ from those that the memory had, and any classes that are new."""
    from nlcl_fast.data.tables import read_corrections

    path = storage.located(run)
    if not path.is_file():
        raise InputError(f"there is no stored learner at {path}")
    with claimed(path.parent):
        header, tensors = storage.read(path)
        core = restore(header, tensors, "cpu", "auto")
        held, known = core.remembered(), len(core.vocabulary.classes)
        items = {str(item): item for item in held}
        corrections = {
            items.get(unguarded(item), item): core.vocabulary.spelled(
                unguarded(label) if isinstance(label, str) else label
            )
            for item, label in read_corrections(corrections_file).items()
        }
        # A row that is left as `nlcl memory` wrote it may not have been checked, so it earns no trust.
        changed = {item for item, label in held.items() if corrections.get(item, label) != label}
        core.relabel({item: label for item, label in corrections.items() if item in changed or str(item) not in items})
        relabelled, tensors = snapshot(core)
        storage.write(path, header | relabelled, tensors)
    return len(changed), core.vocabulary.classes[known:]
