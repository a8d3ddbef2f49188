"""CSV and JSON Lines files as people save them, read in chunks of rows whose index is their line number."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nlcl_fast.data.columns import column_key
from nlcl_fast.data.json_lines import column_names, json_chunks
from nlcl_fast.errors import InputError

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 50
_CELLS_AT_ONCE = 500_000
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


class Sheet(NamedTuple):
    path: Path
    names: list[str]
    """Each column's key. A column without a name has the empty one."""
    chunks: Iterator[pd.DataFrame]
    """Columns are numbered. Empty rows are left out, and an empty cell is NaN."""
    decimal: str = "."


def open_sheet(path: Path, landmarks: Collection[str], text: Collection[str]) -> Sheet:
    """The header is the first row that has one of the `landmarks`. Columns in `text` are never read as numbers."""
    with _explaining(path):
        is_json = path.suffix.lower() in (".jsonl", ".ndjson")
        sheet = _open_json_lines(path, text) if is_json else _open_csv(path, landmarks, text)
    named = [name for name in sheet.names if name]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has two columns named {next(name for name in named if named.count(name) > 1)!r}")
    return sheet._replace(chunks=_explained(path, sheet.chunks))


def _too_long(path: Path, line: object) -> InputError:
    return InputError(f"{path}, line {line}: it has more cells than the header; quote any that holds the separator")


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None
    except (csv.Error, pd.errors.ParserError) as error:
        if overflow := re.search(r"fields in line (\d+)", str(error)):
            raise _too_long(path, overflow[1]) from None
        raise InputError(f"{path} is not a readable CSV file: {str(error).rpartition('error: ')[2].strip()}") from None


def _explained(path: Path, chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    with _explaining(path):
        yield from chunks


def _strip(chunk: pd.DataFrame) -> pd.DataFrame:
    """In place: text loses the spaces around it, and a cell of spaces alone is empty."""
    for column in chunk.select_dtypes(exclude=["number", "bool"]):
        if (cells := chunk[column]).notna().any():
            stripped = [cell.strip() or None if isinstance(cell, str) else cell for cell in cells.tolist()]
            chunk[column] = pd.Series(stripped, chunk.index, object)
    return chunk


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _open_csv(path: Path, landmarks: Collection[str], text: Collection[str]) -> Sheet:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, 4 * _LINES_SEARCHED))
    readings = [
        (number, separator, [column_key(cell) for cell in _cells(line, separator)])
        for number, line in enumerate(lines[:_LINES_SEARCHED], 1)
        for separator in sorted(_SEPARATORS, key=lambda separator: -len(_cells(line, separator)))
    ]
    if not (readings := [reading for reading in readings if any(reading[2])]):
        raise InputError(f"{path} is empty")
    # Failing a landmark, the widest row is likelier to be the header than a title is.
    widest = max(readings, key=lambda reading: sum(map(bool, reading[2])))
    header_line, separator, names = next((r for r in readings if not set(r[2]).isdisjoint(landmarks)), widest)

    # 1,234 alone could be a thousand or one, so it decides nothing, and is later refused as not a number.
    cells = [
        cell
        for line in (lines[header_line:] if separator != "," else ())
        for name, cell in zip(names, _cells(line, separator), strict=False)
        if name not in text
    ]
    decimal = "," if any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells) else "."
    as_text = [column for column, name in enumerate(names) if name in text or not name]
    # pandas would drop the end of a first row that is too long, so spare columns catch it.
    spare = range(len(names), max(len(_cells(line, separator)) for line in lines[header_line - 1 :]) + 1)
    return Sheet(path, names, _csv_chunks(path, header_line, separator, decimal, spare, as_text), decimal)


def _csv_chunks(
    path: Path, header_line: int, separator: str, decimal: str, spare: range, as_text: list[int]
) -> Iterator[pd.DataFrame]:
    with pd.read_csv(
        path,
        sep=separator,
        decimal=decimal,
        encoding="utf-8-sig",
        header=None,
        names=range(spare.stop),
        index_col=False,
        skiprows=header_line,
        skip_blank_lines=False,
        skipinitialspace=True,
        dtype=dict.fromkeys([*as_text, *spare], object),
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        chunksize=max(_CELLS_AT_ONCE // spare.stop, 1),
    ) as reader:
        for chunk in reader:
            chunk.index += header_line + 1
            _strip(chunk)
            if (line := chunk[list(spare)].first_valid_index()) is not None:
                raise _too_long(path, line)
            yield chunk.drop(columns=spare).dropna(how="all")


def _open_json_lines(path: Path, text: Collection[str]) -> Sheet:
    if not (names := column_names(path, _LINES_SEARCHED)):
        raise InputError(f"{path} is empty")
    return Sheet(path, names, map(_strip, json_chunks(path, names, text)))
