"""Opens a user's own data, by what kind of path it is."""

from pathlib import Path

from nlcl_fast.data.columns import Columns
from nlcl_fast.data.datasets import Dataset, Traits
from nlcl_fast.data.folders import TEST_NAMES, TRAIN_NAMES, part_folder, pictures_in, read_class_folders
from nlcl_fast.data.npz import read_npz
from nlcl_fast.data.part import Part
from nlcl_fast.data.pictures import SUFFIXES
from nlcl_fast.data.samples import FileSamples, Samples
from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError

_SHEET_SUFFIXES = ".csv", ".tsv", ".txt", ".jsonl", ".ndjson"


def _read_file(path: Path, columns: Columns, labelled: bool) -> tuple[Samples, list[Label], list[Label] | None]:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if path.suffix.lower() == ".npz":
        return *read_npz(path, labelled), None
    if path.suffix.lower() in _SHEET_SUFFIXES:
        from nlcl_fast.data.tables import read_table

        return read_table(path, columns, labelled)
    raise InputError(f"cannot read {path}; give a folder, or a file that ends in .npz, {', '.join(_SHEET_SUFFIXES)}")


def open_labelled(path: Path, columns: Columns, *, testing: bool = False) -> Part:
    """Of a folder that has train/ and test/, the one that is asked for."""
    if path.is_dir():
        inner = part_folder(path, TEST_NAMES if testing else TRAIN_NAMES) if part_folder(path, TRAIN_NAMES) else path
        if inner is None:
            raise InputError(f"{path} has no {'test' if testing else 'train'}/ folder with a subfolder for each class")
        return read_class_folders(inner)
    contents = _read_file(path, columns, labelled=True)
    try:
        return Part.of(*contents)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def open_dataset(path: Path, columns: Columns) -> Dataset:
    has_test = path.is_dir() and part_folder(path, TRAIN_NAMES) and part_folder(path, TEST_NAMES)
    test = open_labelled(path, columns, testing=True) if has_test else None
    return Dataset(str(path), Traits(ordered=not path.is_dir()), open_labelled(path, columns), test)


def open_unlabelled(path: Path, columns: Columns) -> Samples:
    if path.is_dir():
        return pictures_in(path)
    if path.suffix.lower() in SUFFIXES:
        return FileSamples(Path(), [str(path)])
    return _read_file(path, columns, labelled=False)[0]
