"""CSV and JSON Lines files as people save them, read in chunks of rows whose index is their line number."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlcl_fast.data.columns import column_key
from nlcl_fast.data.json_lines import column_names, json_chunks
from nlcl_fast.errors import InputError

NUMERIC = ["number", "bool"]
_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 50
_CELLS_AT_ONCE, _LEAST_ROWS, _MOST_ROWS = 1_000_000, 256, 16_384
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


class Sheet(NamedTuple):
    path: Path
    names: list[str]
    """Each column's key. A column without a name has the empty one."""
    chunks: Iterator[pd.DataFrame]
    """Columns are numbered. Empty rows are left out, and an empty cell is NaN."""
    decimal: str = "."


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def open_sheet(path: Path, landmarks: Collection[str], text: Collection[str]) -> Sheet:
    """The header is the first row that has one of the `landmarks`. Columns in `text` are never read as numbers."""
    with _explaining(path):
        is_json = path.suffix.lower() in (".jsonl", ".ndjson")
        sheet = _open_json_lines(path, text) if is_json else _open_csv(path, landmarks, text)
    if repeated := [name for name, count in Counter(sheet.names).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}")
    return sheet._replace(chunks=_explained(path, sheet.chunks))


def _rows_at_once(columns: int) -> int:
    """pandas spends as long on each column of a chunk as on a few hundred cells."""
    return min(max(_CELLS_AT_ONCE // columns, _LEAST_ROWS), _MOST_ROWS)


def _too_long(path: Path, line: object) -> InputError:
    return InputError(f"{path}, line {line}: it has more cells than the header; quote any that holds the separator")


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None
    except pd.errors.ParserError as error:
        if overflow := re.search(r"fields in line (\d+)", str(error)):
            raise _too_long(path, overflow[1]) from None
        raise InputError(f"{path} is not a readable CSV file: {str(error).rpartition('error: ')[2].strip()}") from None


def _explained(path: Path, chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    with _explaining(path):
        yield from chunks


def _stripped(chunk: pd.DataFrame) -> pd.DataFrame:
    """Text loses the spaces around it, and a cell of spaces alone is empty. The columns' order is not kept."""
    chunk = chunk.copy()  # That joins the columns of each dtype, so that later steps need not loop over them.
    text = chunk.select_dtypes(exclude=NUMERIC)
    cells = [cell.strip() or None if isinstance(cell, str) else cell for cell in text.to_numpy(object).flat]
    stripped = pd.DataFrame(np.fromiter(cells, object).reshape(text.shape), chunk.index, text.columns, object)
    return pd.concat([chunk.select_dtypes(NUMERIC), stripped], axis=1)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # Under a wrong separator, a long line is one cell, and past the module's limit for those.
        return [line]


def _readings(lines: list[str]) -> Iterator[_Header]:
    """Each of the first lines under each separator, those that give more cells first."""
    for number, line in enumerate(lines[:_LINES_SEARCHED], 1):
        ways = [_Header(number, each, [*map(column_key, _cells(line, each))]) for each in _SEPARATORS]
        yield from sorted((way for way in ways if any(way.names)), key=lambda way: -len(way.names))


def _find_header(lines: list[str], landmarks: Collection[str]) -> _Header | None:
    marked = next((header for header in _readings(lines) if not set(header.names).isdisjoint(landmarks)), None)
    # Failing a landmark, the widest row is likelier to be the header than a title is.
    return marked or max(_readings(lines), key=lambda header: sum(map(bool, header.names)), default=None)


def _open_csv(path: Path, landmarks: Collection[str], text: Collection[str]) -> Sheet:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, 4 * _LINES_SEARCHED))
    if not (header := _find_header(lines, landmarks)):
        raise InputError(f"{path} is empty")
    header_line, separator, names = header

    # 1,234 alone could be a thousand or one, so it decides nothing, and is later refused as not a number.
    cells = (
        cell
        for line in lines[header_line:]
        if separator != "," and "," in line
        for name, cell in zip(names, _cells(line, separator), strict=False)
        if name not in text
    )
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
        converters=dict.fromkeys(as_text, str),  # Given any `dtype`, it would make a Series of every column.
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        chunksize=_rows_at_once(spare.stop),
    ) as reader:
        for chunk in map(_stripped, reader):
            chunk.index += header_line + 1
            if (line := chunk[list(spare)].first_valid_index()) is not None:
                raise _too_long(path, line)
            yield chunk.drop(columns=spare).dropna(how="all")


def _open_json_lines(path: Path, text: Collection[str]) -> Sheet:
    if not (names := column_names(path, _LINES_SEARCHED)):
        raise InputError(f"{path} is empty")
    return Sheet(path, names, map(_stripped, json_chunks(path, names, text, _rows_at_once(len(names)))))
