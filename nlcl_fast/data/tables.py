"""What a sheet's columns mean: a manifest of pictures, or a table of numeric features."""

import re
import sys
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nlcl_fast.data.columns import Columns, column_key
from nlcl_fast.data.form import LARGEST_VALUE, check_feature_count
from nlcl_fast.data.samples import Faults, FileSamples, Samples, Scratch, SpooledSamples
from nlcl_fast.data.sheets import NUMERIC, Sheet, open_sheet
from nlcl_fast.data.vocabulary import Label, as_labels
from nlcl_fast.errors import InputError

TRUE_LABEL = "true_label"
_NAME_COLUMNS = "item", "id", "index", "unnamed: 0"
_SWAP_MARKS = str.maketrans(",.", ".,")
_TRUTHS = {"true": 1, "false": 0}


class Table(NamedTuple):
    samples: Samples
    labels: list[Label]
    truth: list[Label] | None


def read_table(path: Path, columns: Columns, labelled: bool) -> Table:
    label, picture = column_key(columns.label), column_key(columns.path or "path")
    landmarks = [label] if labelled else [label, picture, *(columns.features or ())[:1]]
    sheet = open_sheet(path, landmarks, [label, picture, TRUE_LABEL, *_NAME_COLUMNS])
    if labelled:
        _require(sheet, label, "name the labels' column with --label-column")
    if columns.path:
        _require(sheet, picture, "check --path-column")

    is_manifest = picture in sheet.names
    # A first column without a name is how pandas and R write their index.
    naming = next((sheet.names.index(n) for n in _NAME_COLUMNS if n in sheet.names), None if sheet.names[0] else 0)
    features = [] if is_manifest else _feature_columns(sheet, columns, [label, TRUE_LABEL, *_NAME_COLUMNS])
    scratch, lines = Scratch(), array("q")
    names: list[str] = []
    causes: Faults = {}
    labels: dict[str, list[Label]] = {name: [] for name in (label, TRUE_LABEL) if labelled and name in sheet.names}
    for chunk in sheet.chunks:
        lines.frombytes(chunk.index.to_numpy(np.int64).tobytes())
        for name, column in labels.items():
            column += _labels(sheet, chunk, name)
        if is_manifest:
            names += [str(cell).replace("\\", "/") for cell in _filled(sheet, chunk, picture)]
        else:
            _refuse_nameless(sheet, chunk)
            values, faults = _numbers(sheet, chunk, features, columns.skip_bad)
            causes |= {len(lines) - len(chunk) + row: fault for row, fault in faults.items()}
            scratch.file.write(values.data)
            names += [] if naming is None else map(str, chunk[naming].dropna())
    if not lines:
        raise InputError(f"{path} has a header but no rows")
    _refuse_measurements(path, label, labels.get(label, []))

    samples: Samples
    if is_manifest:
        samples = FileSamples(path.parent, names, (f"{path}, line", lines))
    else:
        samples = SpooledSamples(
            scratch,
            np.dtype(np.float32),
            (len(lines), len(features)),
            str(path),
            names=names if len(names) == len(lines) else None,
            causes=causes,
            columns=tuple(sheet.names[column] for column in features),
        )
    return Table(samples, labels.get(label, []), labels.get(TRUE_LABEL) if label != TRUE_LABEL else None)


def read_corrections(path: Path) -> dict[str, Label]:
    """The columns `item` and `label`."""
    sheet = open_sheet(path, ["item"], ["item", "label"])
    for name in "item", "label":
        _require(sheet, name, "start from the output of `nlcl memory`")
    corrections: dict[str, Label] = {}
    for chunk in sheet.chunks:
        cells = zip(chunk.index, _filled(sheet, chunk, "item"), _labels(sheet, chunk, "label"), strict=True)
        for line, item, label in cells:
            if corrections.setdefault(str(item), label) != label:
                raise InputError(f"{path}, line {line}: an earlier line gives {item!r} another label")
    return corrections


def _require(sheet: Sheet, name: str, remedy: str) -> None:
    if name not in sheet.names:
        shown = ", ".join(map(repr, sheet.names[:8])) + ", ..." * (len(sheet.names) > 8)
        raise InputError(f"{sheet.path} has no column {name!r}, only {shown}; {remedy}")


def _feature_columns(sheet: Sheet, columns: Columns, reserved: Sequence[str]) -> list[int]:
    positions = {name: column for column, name in enumerate(sheet.names)}
    if columns.features:
        for name in set(columns.features) - set(positions):
            _require(sheet, name, "the learner was trained on that feature")
        return [positions[name] for name in columns.features]
    left_out = {"", *reserved, *map(column_key, columns.ignored)}
    features = [column for name, column in positions.items() if name not in left_out]
    if not features:
        raise InputError(f"{sheet.path} has neither a column 'path' nor any features")
    check_feature_count(len(features))
    names = [sheet.names[column] for column in features]
    # Without this, a first row of data would be taken for the header and lost.
    numeric = pd.to_numeric(pd.Series(names), errors="coerce").notna().all() and set(reserved).isdisjoint(positions)
    if numeric and names != [str(number) for number in range(len(names))]:
        raise InputError(f"{sheet.path} has no header; add a first row that names the columns")
    return features


def _refuse_measurements(path: Path, name: str, labels: list[Label]) -> None:
    fractions = [label for label in set(labels) if re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", str(label))]
    if len(fractions) > max(len(labels) / 2, 20):
        raise InputError(f"{path}: {name!r} holds measurements such as {min(map(str, fractions))}, not classes")


def _refuse_nameless(sheet: Sheet, chunk: pd.DataFrame) -> None:
    for column, name in enumerate(sheet.names):
        if column and not name and (line := chunk[column].first_valid_index()) is not None:
            raise InputError(f"{sheet.path}, line {line}: column {column + 1} has a value, but no name in the header")


def _filled(sheet: Sheet, chunk: pd.DataFrame, name: str) -> list[object]:
    cells = chunk[sheet.names.index(name)]
    if (empty := cells.isna()).any():
        raise InputError(f"{sheet.path}, line {empty.idxmax()}: the {name} is empty")
    return cells.tolist()


def _labels(sheet: Sheet, chunk: pd.DataFrame, name: str) -> list[Label]:
    def checked(line: int, cell: object) -> Label:
        try:
            return as_labels([cell])[0]
        except InputError:
            raise InputError(f"{sheet.path}, line {line}: the {name} {cell!r} is not an integer or a name") from None

    return [
        cell if type(cell) is int else sys.intern(cell) if type(cell) is str else checked(line, cell)
        for line, cell in zip(chunk.index.tolist(), _filled(sheet, chunk, name), strict=True)
    ]


def _parsed(text: pd.DataFrame, decimal: str) -> pd.DataFrame:
    """What is not a number becomes NaN."""

    def plain(cell: str) -> str | int:
        return _TRUTHS.get(cell.lower(), cell.translate(_SWAP_MARKS) if decimal == "," else cell)

    cells = np.fromiter((plain(cell) if isinstance(cell, str) else cell for cell in text.to_numpy(object).flat), object)
    return pd.DataFrame(pd.to_numeric(cells, errors="coerce").reshape(text.shape), text.index, text.columns)


def _numbers(
    sheet: Sheet, chunk: pd.DataFrame, features: list[int], skip_bad: bool
) -> tuple[NDArray[np.float32], Faults]:
    cells = chunk[features]
    parts = cells.select_dtypes(NUMERIC), _parsed(cells.select_dtypes(exclude=NUMERIC), sheet.decimal)
    with np.errstate(over="ignore"):  # What overflows is refused below.
        values = np.ascontiguousarray(pd.concat(parts, axis=1)[features].to_numpy(np.float32))
    usable, faults = abs(values) <= LARGEST_VALUE, {}
    for row in np.flatnonzero(~usable.all(1)).tolist():
        column = features[usable[row].argmin()]
        cell, place = chunk[column].iloc[row], f"{sheet.path}, line {chunk.index[row]}, column {sheet.names[column]!r}"
        empty = not isinstance(cell, list) and pd.isna(cell)
        faults[row] = f"{place}: " + ("it is empty" if empty else f"{str(cell)!r} is not a plain, finite number")
        if not skip_bad:
            raise InputError(f"{faults[row]}; repair it, or see --skip-bad, --ignore-column and --path-column")
    return np.where(usable, values, np.nan) if faults else values, faults
