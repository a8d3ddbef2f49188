"""Some samples of a source, with their labels."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nlcl_fast.data.samples import Rows, Samples
from nlcl_fast.data.vocabulary import Label, check_class_count
from nlcl_fast.errors import InputError

Labels = NDArray[np.int64]


def label_indices(labels: Sequence[Label | None], classes: Sequence[Label]) -> Labels:
    """A label that is none of the classes gets -1."""
    index: dict[Label | None, int] = {label: at for at, label in enumerate(classes)}
    return np.fromiter(map(index.get, labels, repeat(-1)), np.int64, len(labels))


def ranks_within(labels: Labels, keys: NDArray[Any]) -> Labels:
    """How many samples of each one's label have a lower key."""
    order = np.lexsort((keys, labels))
    return order.argsort() - np.searchsorted(labels[order], labels)


class Part(NamedTuple):
    samples: Samples
    rows: Rows
    labels: Labels
    """Indices into `classes`."""
    classes: Sequence[Label]
    truth: Labels | None = None
    """The right labels, where they are known."""

    @classmethod
    def of(cls, samples: Samples, labels: Sequence[Label], truth: Sequence[Label | None] | None = None) -> "Part":
        """All of `samples`, under labels as they were given."""
        distinct = set(labels)
        check_class_count(len(distinct))
        if len({isinstance(label, str) for label in distinct.union(truth or ()) if label is not None}) > 1:
            raise InputError("the labels mix numbers and text; use one or the other")
        classes = sorted(distinct)
        known = None if truth is None or None in truth else label_indices(truth, classes)
        return cls(samples, np.arange(len(labels)), label_indices(labels, classes), classes, known)

    def take(self, positions: Rows) -> "Part":
        truth = None if self.truth is None else self.truth[positions]
        return self._replace(rows=self.rows[positions], labels=self.labels[positions], truth=truth)

    def spread(self, count: int) -> Rows:
        """Up to `count` rows, from all over the source."""
        return np.sort(self.rows)[:: -(-len(self.rows) // count)]

    def cut(self, share: float) -> tuple["Part", "Part"]:
        """The rest, and a share made of evenly spaced samples of each class."""
        by_class = self.labels.argsort(kind="stable")
        aside = np.diff(np.floor(np.arange(len(by_class) + 1) * share)) > 0
        if not aside.any():
            raise InputError(f"a share of {share} holds out none of the {len(by_class)} training samples")
        return self.take(np.sort(by_class[~aside])), self.take(np.sort(by_class[aside]))


def sorted_by_label(labels: Labels) -> bool:
    """Whether several classes come one after another, each in a single run."""
    classes = len(np.unique(labels))
    return bool(classes > 1 and len(labels) >= 3 * classes and np.count_nonzero(np.diff(labels)) == classes - 1)
