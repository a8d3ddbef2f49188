"""What is measured against the truth, in percent, once learning is over."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlcl_fast.data.part import Part, label_indices
from nlcl_fast.errors import InputError
from nlcl_fast.learner.core import Core
from nlcl_fast.methods import Method


def _as_learned(core: Core, test: Part) -> NDArray[np.int64]:
    """The test labels as the learner's class indices. A class that it has never seen is -1, and always missed."""
    classes = label_indices([core.vocabulary.spelled(label) for label in test.classes], core.vocabulary.classes)
    return classes[test.labels]


def check_test(core: Core, test: Part) -> None:
    """Before training, so that a test set that does not fit costs no time."""
    assert core.form is not None
    if _as_learned(core, test).max() < 0:
        examples = f"{test.classes[0]!r} and {core.vocabulary.classes[0]!r}"
        raise InputError(f"the test set and the stream share no label; they have, for example, {examples}")
    test.samples.read(test.rows[:1], core.form)


def accuracy(core: Core, test: Part, skip_bad: bool) -> tuple[float | None, list[str]]:
    """With why each sample that was skipped is bad."""
    assert core.form is not None
    labels, right, first = _as_learned(core, test), 0, 0
    skipped: list[str] = []
    for rows, samples, faults in test.samples.read_ahead(test.rows, core.form):
        if faults and not skip_bad:
            raise InputError(f"{next(iter(faults.values()))}; repair it or add --skip-bad, and test with --resume")
        right += np.delete(core.best(samples)[1].numpy() == labels[first : first + len(rows)], list(faults)).sum()
        skipped += faults.values()
        first += len(rows)
    return 100 * right / (first - len(skipped)) if first > len(skipped) else None, skipped


def memory_purity(method: Method[Any], wrong: NDArray[np.bool_], skipped: Collection[int]) -> float | None:
    """The share of the memory whose labels are right. `wrong` marks the stream's wrong labels."""
    positions = method.positions[: method.memory.count()].cpu().numpy()
    return 100 * float(1 - np.delete(wrong, list(skipped))[positions].mean()) if len(positions) else None
