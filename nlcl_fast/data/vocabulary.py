"""Labels as users give them, and the indices that stand for them."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nlcl_fast.errors import InputError

Label = int | str
MAX_CLASSES = 100_000
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+)?")


def _checked(label: Any, position: int) -> Label:
    if hasattr(label, "item") and np.ndim(label) == 0:
        label = label.item()
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if not isinstance(label, int | str) or label == "":
        raise InputError(f"label {position} is {label!r}; a label must be an integer or a string that is not empty")
    return label


def as_labels(labels: Any) -> list[Label]:
    """A batch's labels as plain Python values, from any sequence, array or tensor."""
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iu":
        return values
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"labels must be a sequence with one label for each sample, not {values!r}")
    return [label if type(label) is int else _checked(label, position) for position, label in enumerate(values)]


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"there are {count:,} different labels, and the limit is {MAX_CLASSES:,}; are they classes?")


class Vocabulary:
    """Classes in the order in which they first came. No two have the same text, so 7 and "7" cannot both be one."""

    def __init__(self, classes: Sequence[Label] = ()) -> None:
        self.classes: list[Label] = []
        self._indices: dict[Label, int] = {}
        self._by_text: dict[str, Label] = {}
        self.add(self.unknown(classes))

    def unknown(self, labels: Iterable[Label]) -> list[Label]:
        """The classes that `labels` would add. This checks them, and changes nothing."""
        fresh: dict[str, Label] = {}
        for label in dict.fromkeys(labels):
            if label not in self._indices:
                twin = self._by_text.get(str(label), fresh.setdefault(str(label), label))
                if twin != label:
                    raise InputError(f"the labels {twin!r} and {label!r} mix numbers and text; use one or the other")
        check_class_count(len(self.classes) + len(fresh))
        return list(fresh.values())

    def add(self, classes: Iterable[Label]) -> None:
        for label in classes:
            self._indices[label], self._by_text[str(label)] = len(self.classes), label
            self.classes.append(label)

    def indices(self, labels: Iterable[Label]) -> list[int]:
        return [self._indices[label] for label in labels]

    def spelled(self, label: Label) -> Label:
        """The class that has this label's text, if there is one: a file may write the number 7 as "7" or "7.0"."""
        whole = _WHOLE_NUMBER.fullmatch(str(label))
        spellings = (str(label), whole[1], f"{whole[1]}.0") if whole else (str(label),)
        return next((self._by_text[text] for text in spellings if text in self._by_text), label)
