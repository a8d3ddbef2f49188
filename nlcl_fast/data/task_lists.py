"""The JSON task lists that PuriDivER and NTD publish, served from a data set's arrays or from picture files."""

import glob
import json
import re
from collections.abc import Iterator
from itertools import accumulate, chain
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from nlcl_fast.data.datasets import Dataset
from nlcl_fast.data.folders import TEST_NAMES, part_folder, read_class_folders
from nlcl_fast.data.part import Part, label_indices
from nlcl_fast.data.samples import FileSamples
from nlcl_fast.data.stream import Stream, Truth, stream_of
from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError

_PICTURE_NAME = re.compile(r"(?:^|[/\\])(train|test)[/\\]([^/\\]+)[/\\](\d+)\.\w+$")


class Record(BaseModel):
    file_name: str
    label: Label
    """3.0, as a data frame may write it, is the number 3. "3" stays text."""
    true_label: Label | None = None


_RECORDS = TypeAdapter(list[Record])


def _read(path: Path) -> list[Record]:
    try:
        return _RECORDS.validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        place = [f"record {step + 1}" if isinstance(step, int) else step for step in problem["loc"][:2]]
        raise InputError(f"{', '.join([str(path), *place])}: {problem['msg']}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable JSON file: {error}") from None


def _rows(part: Part, part_name: str, lists: dict[Path, list[Record]]) -> Iterator[int]:
    """In an array, train/cat/0007.png is the seventh cat."""
    members = {name: part.rows[part.labels == at].tolist() for at, name in enumerate(part.classes)}
    for path, records in lists.items():
        for number, record in enumerate(records, 1):
            match = _PICTURE_NAME.search(record.file_name)
            if not (match and match[1] == part_name and 1 <= int(match[3]) <= len(members.get(match[2], ()))):
                example = f"{part_name}/{part.classes[0]}/0001.png"
                raise InputError(
                    f"{path}, record {number}: {record.file_name!r} names no picture, as {example!r} would"
                )
            yield members[match[2]][int(match[3]) - 1]


def _listed(source: Dataset | Path, part_name: str, lists: dict[Path, list[Record]]) -> Part:
    records = [record for listed in lists.values() for record in listed]
    labels = [record.label for record in records], [record.true_label for record in records]
    if isinstance(source, Dataset) and isinstance(files := getattr(source, part_name).samples, FileSamples):
        source = files.folder
    if isinstance(source, Path):
        return Part.of(FileSamples(source, [record.file_name.replace("\\", "/") for record in records]), *labels)
    part = getattr(source, part_name)
    return Part.of(part.samples, *labels)._replace(rows=np.fromiter(_rows(part, part_name, lists), np.int64))


def _find(prefix: Path) -> list[Path]:
    """`PREFIX_task0.json`, `PREFIX_task1.json` and so on."""
    found = set(prefix.parent.glob(f"{glob.escape(prefix.name)}_task[0-9]*.json"))
    numbered = [path for path in found if path.stem.rpartition("_task")[2].isdecimal()]
    expected = [prefix.with_name(f"{prefix.name}_task{task}.json") for task in range(len(numbered))]
    if missing := [path for path in expected if path not in found]:
        raise InputError(f"{missing[0]} is missing, though a later task's list is there")
    return expected


def _test_set(source: Dataset | Path, prefix: Path, train: list[Record]) -> Part | None:
    """Lists permute the label ids. The test lists beside them say how, and failing that their true labels do."""
    test_name, renamed = re.subn(r"_train_.*(?=_rand\d+)", "_test", prefix.name)
    if renamed and any((lists := {path: _read(path) for path in _find(prefix.with_name(test_name))}).values()):
        return _listed(source, "test", lists)

    ids = {PureWindowsPath(r.file_name).parent.name: r.true_label for r in train if r.true_label is not None}
    folder = part_folder(source, TEST_NAMES) if ids and isinstance(source, Path) else None
    test = source.test if isinstance(source, Dataset) else folder and read_class_folders(folder)
    if not test or ids.keys().isdisjoint(test.classes):
        return None
    classes = sorted(set(ids.values()))
    labels = label_indices([ids.get(str(name)) for name in test.classes], classes)[test.labels]
    return test._replace(labels=labels, classes=classes, truth=None).take(np.flatnonzero(labels >= 0))


def read_task_lists(source: Dataset | Path, prefix: Path, seed: int, shuffle: bool = True) -> tuple[Stream, Truth]:
    """Some published lists are stored sorted, so by default each task is shuffled."""
    lists = {path: _read(path) for path in _find(prefix)}
    if not lists:
        raise InputError(
            f"there is no task list {prefix}_task0.json; give the path up to but not including _task0.json"
        )
    rng, sizes = np.random.default_rng(seed), [len(records) for records in lists.values()]
    order = rng.permutation if shuffle else np.arange
    tasks = [start + order(size) for start, size in zip(accumulate([0, *sizes]), sizes, strict=False)]
    part = _listed(source, "train", lists)
    return stream_of(part, tasks, _test_set(source, prefix, list(chain(*lists.values()))))
