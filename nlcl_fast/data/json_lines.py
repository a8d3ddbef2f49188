"""JSON Lines as rows. A list, such as an embedding, is spread over columns `name[0]`, `name[1]` and so on."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic_core import from_json

from nlcl_fast.data.columns import column_key
from nlcl_fast.errors import InputError


class _Record(NamedTuple):
    line: int
    names: tuple[str, ...]
    cells: list[Any]


def column_names(path: Path, lines: int) -> list[str]:
    """Those that the first `lines` have."""
    return list(dict.fromkeys(name for record in islice(_records(path), lines) for name in record.names))


def json_chunks(path: Path, names: list[str], text: Collection[str], rows_at_once: int) -> Iterator[pd.DataFrame]:
    records, usual, known = _records(path), tuple(names), dict.fromkeys(names)
    while chunk := list(islice(records, rows_at_once)):
        rows = [record.cells if record.names == usual else _aligned(path, record, known) for record in chunk]
        table = pd.DataFrame(rows, index=[record.line for record in chunk])
        for column, name in enumerate(names):
            if name in text:
                table[column] = pd.Series([row[column] for row in rows], table.index, object)
        yield table


def _records(path: Path) -> Iterator[_Record]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                record = from_json(line)
            except ValueError as error:
                cause = str(error).partition(" at line")[0]
                raise InputError(f"{path}, line {number}: it is not JSON: {cause}") from None
            if not isinstance(record, dict):
                raise InputError(f"{path}, line {number}: each line must be one JSON object")
            yield _Record(number, *_spread(record))


def _spread(record: dict[str, Any]) -> tuple[tuple[str, ...], list[Any]]:
    if list not in map(type, record.values()):
        return _names(tuple(record)), list(record.values())
    cells: list[Any] = []
    for value in record.values():
        cells += value if isinstance(value, list) else [value]
    return _names(tuple((key, len(value)) if isinstance(value, list) else key for key, value in record.items())), cells


@lru_cache(16)
def _names(layout: tuple[str | tuple[str, int], ...]) -> tuple[str, ...]:
    """Each entry is a key, with its list's length if it has a list."""
    names: list[str] = []
    for entry in layout:
        if isinstance(entry, str):
            names.append(column_key(entry))
        else:
            names += [f"{column_key(entry[0])}[{at}]" for at in range(entry[1])]
    return tuple(names)


def _aligned(path: Path, record: _Record, known: dict[str, None]) -> list[Any]:
    cells = dict(zip(record.names, record.cells, strict=True))
    for name in cells.keys() - known.keys():
        if "[" in name and f"{(key := name.partition('[')[0])}[0]" in known:
            raise InputError(f"{path}, line {record.line}: {key!r} is longer than in the first lines")
    return [cells.get(name) for name in known]
