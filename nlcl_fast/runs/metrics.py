"""What is measured against the truth, in percent."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nlcl_fast.data.part import Labels, Part, label_indices
from nlcl_fast.data.samples import Faults
from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError
from nlcl_fast.learner.core import Core


class Marks(NamedTuple):
    """For each class of the test set."""

    right: Labels
    asked: Labels
    faults: list[str]

    def accuracy(self, classes: NDArray[np.bool_] | slice = slice(None)) -> float | None:
        asked = self.asked[classes].sum()
        return 100 * float(self.right[classes].sum() / asked) if asked else None


class Examiner:
    """Holds the test set. Making one checks that it fits, so that one which does not costs no training."""

    def __init__(self, core: Core, test: Part) -> None:
        assert core.form is not None
        self._test, self._form = test, core.form
        self.classes = [core.vocabulary.spelled(label) for label in test.classes]
        self.indices = label_indices(self.classes, core.vocabulary.classes)
        """Each class's index in the learner. One that it has never seen is -1, and always missed."""
        if self.indices[test.labels].max() < 0:
            examples = f"{test.classes[0]!r} and {core.vocabulary.classes[0]!r}"
            raise InputError(f"the test set and the stream share no label; they have, for example, {examples}")
        test.samples.read(test.rows[:1], core.form)
        self._features: list[tuple[Tensor, Faults]] = []

    def _blocks(self, core: Core) -> Iterable[tuple[Tensor, Faults]]:
        """A frozen backbone's features are most of the work, and never change."""
        blocks = (
            (core.encoded(x), faults) for _, x, faults in self._test.samples.read_ahead(self._test.rows, self._form)
        )
        if not core.options.frozen:
            return blocks
        self._features = self._features or list(blocks)
        return self._features

    def by_class(self, marks: Marks) -> dict[Label, float]:
        return {
            c: 100 * right / asked
            for c, right, asked in zip(self.classes, marks.right, marks.asked, strict=True)
            if asked
        }

    def mark(self, core: Core) -> Marks:
        """Samples that cannot be read are left out."""
        guesses = []
        skipped: list[str] = []
        for samples, faults in self._blocks(core):
            guesses.append(core.best(samples, encoded=True)[1].numpy())
            guesses[-1][list(faults)] = -1
            skipped += faults.values()
        guess, labels, classes = np.concatenate(guesses), self._test.labels, len(self.classes)
        right = labels[(guess >= 0) & (guess == self.indices[labels])]
        return Marks(np.bincount(right, minlength=classes), np.bincount(labels[guess >= 0], minlength=classes), skipped)


def memory_purity(core: Core, wrong: NDArray[np.bool_], skipped: Collection[int]) -> float | None:
    """The share of the memory whose labels are right. `wrong` marks the stream's wrong labels."""
    if core.method is None or not (stored := core.method.memory.count()):
        return None
    return 100 * float(1 - np.delete(wrong, list(skipped))[core.method.positions[:stored].cpu().numpy()].mean())


def memory_counts(core: Core) -> Labels:
    labels = core.method.memory.labels.cpu().numpy() if core.method else np.zeros(0, np.int64)
    return np.bincount(labels[labels >= 0], minlength=len(core.vocabulary.classes))


def balance(counts: Labels, classes: int) -> float | None:
    """The entropy of a memory's labels, as a share of the most that it could be with this many classes."""
    if not (total := counts.sum()):
        return None
    shares, most = counts[counts > 0] / total, np.log(max(min(classes, total), np.count_nonzero(counts)))
    return min(100 * float(abs((shares * np.log(shares)).sum()) / most), 100.0) if most else 100.0


def home_tasks(labels: Labels, task_sizes: Sequence[int], classes: int) -> Labels:
    """For each class, the task that brings most of its samples; or -1 if none does."""
    tasks = np.split(labels, np.cumsum(task_sizes)[:-1])
    counts = np.stack([np.bincount(task, minlength=classes) for task in tasks])
    return np.where(counts.any(0), counts.argmax(0), -1)


def forgetting(matrix: Sequence[Sequence[float | None]]) -> float | None:
    """How far each task but the last ends below its best accuracy since it was learned, on average."""
    drops = [
        max(earlier) - last
        for task, last in enumerate(matrix[-1][:-1])
        if last is not None and (earlier := [at for row in matrix[task:-1] if (at := row[task]) is not None])
    ]
    return float(np.mean(drops)) if drops else None
