"""The JSON task lists that PuriDivER and NTD publish, served from a data set's arrays."""

import glob
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from nlcl_fast.data.datasets import Dataset, Labels, Part
from nlcl_fast.data.stream import Stream, Truth
from nlcl_fast.errors import InputError

Label = int | str
"""3.0, as a data frame may write it, is the number 3. "3" stays text."""

_PICTURE_NAME = re.compile(r"(?:^|[/\\])(train|test)[/\\]([^/\\]+)[/\\](\d+)\.\w+$")


class Record(BaseModel):
    file_name: str
    label: Label
    true_label: Label | None = None


_RECORDS = TypeAdapter(list[Record])


class _Reader:
    """Reads lists that name the pictures of one part of a data set."""

    def __init__(self, dataset: Dataset, part_name: str) -> None:
        self._dataset, self._part_name = dataset, part_name
        labels = getattr(dataset, part_name).labels
        self._members = {name: np.flatnonzero(labels == at).tolist() for at, name in enumerate(dataset.classes)}

    def read(self, path: Path) -> list[tuple[int, Record]]:
        """Each record, after the row of its picture."""
        try:
            records = _RECORDS.validate_python(json.loads(path.read_bytes()))
        except ValidationError as error:
            problem = error.errors()[0]
            place = [f"record {step + 1}" if isinstance(step, int) else step for step in problem["loc"][:2]]
            raise InputError(f"{', '.join([str(path), *place])}: {problem['msg']}") from None
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not a readable JSON file: {error}") from None
        return [(self._row(record.file_name, path, number), record) for number, record in enumerate(records, 1)]

    def _row(self, file_name: str, path: Path, number: int) -> int:
        if (match := _PICTURE_NAME.search(file_name)) and match[1] == self._part_name:
            members, position = self._members.get(match[2], []), int(match[3])
            if 1 <= position <= len(members):
                return members[position - 1]
        example = f"{self._part_name}/{self._dataset.classes[0]}/0001.png"
        raise InputError(
            f"{path}, record {number}: {file_name!r} names no picture of {self._dataset.name}, as {example!r} would"
        )


def _find(prefix: Path) -> list[Path]:
    """`PREFIX_task0.json`, `PREFIX_task1.json` and so on."""
    found = set(prefix.parent.glob(f"{glob.escape(prefix.name)}_task[0-9]*.json"))
    numbered = [path for path in found if path.stem.rpartition("_task")[2].isdecimal()]
    expected = [prefix.with_name(f"{prefix.name}_task{task}.json") for task in range(len(numbered))]
    if missing := [path for path in expected if path not in found]:
        raise InputError(f"{missing[0]} is missing, though a later task's list is there")
    return expected


def _indices(labels: Sequence[Label | None], classes: list[Label]) -> Labels:
    index: dict[Label | None, int] = {label: at for at, label in enumerate(classes)}
    return np.array([index.get(label, -1) for label in labels], np.int64)


def _test_set(dataset: Dataset, prefix: Path, train: list[tuple[int, Record]], classes: list[Label]) -> Part | None:
    """Lists permute the label ids. The test lists beside them say how, and failing that their true labels do."""
    test_name, renamed = re.subn(r"_train_.*(?=_rand\d+)", "_test", prefix.name)
    if renamed and (paths := _find(prefix.with_name(test_name))):
        reader = _Reader(dataset, "test")
        if listed := [entry for path in paths for entry in reader.read(path)]:
            labels = _indices([record.label for _, record in listed], classes)
            if classes and labels.max() < 0:
                raise InputError(f"{paths[0]} and the other test lists share no label with the stream")
            return Part(dataset.test.pictures[[row for row, _ in listed]], labels)
    ids = {dataset.train.labels[row]: record.true_label for row, record in train if record.true_label is not None}
    if not ids:
        return None
    test = dataset.test.take(np.flatnonzero(np.isin(dataset.test.labels, list(ids))))
    return Part(test.pictures, _indices([ids[label] for label in test.labels], classes))


def read_task_lists(dataset: Dataset, prefix: Path, seed: int) -> tuple[Stream, Truth]:
    """Each task is shuffled, since some published lists are stored sorted."""
    paths = _find(prefix)
    if not paths:
        raise InputError(
            f"there is no task list {prefix}_task0.json; give the path up to but not including _task0.json"
        )
    rng, reader = np.random.default_rng(seed), _Reader(dataset, "train")
    tasks = [reader.read(path) for path in paths]
    listed = [task[at] for task in tasks for at in rng.permutation(len(task))]

    given = [record.label for _, record in listed]
    truth = [record.true_label for _, record in listed]
    if len({type(label) for label in given + truth if label is not None}) > 1:
        raise InputError(f"the task lists {prefix}_task*.json mix numbers and text as labels; use one or the other")
    classes = sorted(set(given))
    rows = np.array([row for row, _ in listed], np.int64)
    stream = Stream(dataset.train.pictures, rows, _indices(given, classes), [len(task) for task in tasks], classes)
    return stream, Truth(
        None if None in truth else _indices(truth, classes), _test_set(dataset, prefix, listed, classes)
    )
