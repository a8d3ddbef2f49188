"""Folders of pictures, with a subfolder for each class."""

import os
import re
from pathlib import Path

from nlcl_fast.data.part import Part
from nlcl_fast.data.pictures import SUFFIXES, UNREADABLE_SUFFIXES
from nlcl_fast.data.samples import FileSamples
from nlcl_fast.errors import InputError

TRAIN_NAMES = "train", "training"
TEST_NAMES = "test", "testing", "val", "valid", "validation"
_PICTURE_SUFFIXES = tuple(SUFFIXES | UNREADABLE_SUFFIXES)


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and _is_content(path.name)]


def part_folder(folder: Path, names: tuple[str, ...]) -> Path | None:
    """The first of `names`, in any letter case, that has subfolders. Without any, train/ is a class: that of trains."""
    found = {path.name.lower(): path for path in _subfolders(folder)}
    return next((found[name] for name in names if name in found and _subfolders(found[name])), None)


def pictures_in(folder: Path) -> FileSamples:
    """Every picture at any depth, in an order that does not depend on the file system."""

    def fail(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}")

    names = []
    for place, subfolders, files in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(place).resolve()
        # A link to an enclosing folder would never end.
        subfolders[:] = [
            name for name in subfolders if _is_content(name) and not here.is_relative_to((here / name).resolve())
        ]
        prefix = "".join(f"{part}/" for part in Path(place).relative_to(folder).parts)
        names += [prefix + name for name in files if _is_content(name) and name.lower().endswith(_PICTURE_SUFFIXES)]
    if not names:
        raise InputError(f"{folder} holds no pictures; they end in {', '.join(sorted(SUFFIXES))}")
    return FileSamples(folder, sorted(names))


def read_class_folders(folder: Path) -> Part:
    nested = {
        word: path
        for path in _subfolders(folder)
        for word in re.findall("[a-z]+", path.name.lower())
        if word in TRAIN_NAMES + TEST_NAMES and _subfolders(path)
    }
    if "train" in nested and (test := next((nested[name] for name in TEST_NAMES if name in nested), None)):
        raise InputError(
            f"{nested['train']} and {test} look like parts rather than classes; give the first, with --test"
        )
    samples = pictures_in(folder)
    if loose := next((name for name in samples.names if "/" not in name), None):
        raise InputError(f"{folder / loose} has no label; put each picture in a subfolder named after its class")
    return Part.of(samples, [name.partition("/")[0] for name in samples.names])
