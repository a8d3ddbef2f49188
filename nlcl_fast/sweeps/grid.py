"""A sweep's TOML file: the options of `nlcl train`, of which each list is an axis of the grid."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from itertools import product
from os.path import expanduser
from pathlib import Path
from typing import Any

from nlcl_fast.errors import InputError
from nlcl_fast.runs.config import RunConfig
from nlcl_fast.runs.presets import is_named
from nlcl_fast.sweeps.jobs import Job

MAX_RUNS = 20_000
_PATHS = "test", "root", "task_lists", "trusted", "start_from", "weights"
_SPELLINGS = {
    "methods": "method",
    "streams": "data",
    "stream": "data",
    "seeds": "seed",
    "from": "start_from",
    "set": "settings",
}

Choice = dict[str, Any]
"""A value for each axis."""


def _spelled(table: Mapping[str, Any], other_names: Mapping[str, str]) -> dict[str, Any]:
    names = [other_names.get(key := name.lower().replace("-", "_"), key) for name in table]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is given twice")
    return dict(zip(names, table.values(), strict=True))


def _grid(table: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], Choice]]:
    axes = {name: values for name, values in table.items() if isinstance(values, list) and name != "ignore_column"}
    if empty := [name for name, values in axes.items() if not values]:
        raise InputError(f"the list of {empty[0]} is empty")
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"the grid has {count:,} runs, and the limit is {MAX_RUNS:,}")
    for values in product(*axes.values()):
        choice = dict(zip(axes, values, strict=True))
        yield {**table, **choice}, choice


def _located(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    names = *_PATHS, *["data"] * (not is_named(str(options.get("data"))))
    # Unlike Path's, this leaves an unknown user's ~ as it is.
    paths = {name: folder / expanduser(str(options[name])) for name in names if name in options}  # noqa: PTH111
    return options | {name: str(path.resolve()) for name, path in paths.items()}


def _runs(table: dict[str, Any], folder: Path) -> Iterator[tuple[dict[str, Any], Choice]]:
    settings = table.pop("settings", {})
    if not isinstance(settings, dict):
        raise InputError("set must be a table, as in [set]")
    settings |= {"scale": table.pop("scale")} if "scale" in table else {}
    if isinstance(ignored := table.get("ignore_column"), str):
        table["ignore_column"] = [ignored]
    if unknown := [name for name in table if name not in RunConfig.model_fields]:
        raise InputError(f"{unknown[0]!r} is not an option of a run; a method's settings go under [set]")
    shared = _spelled({name: value for name, value in settings.items() if not isinstance(value, dict)}, {})
    own = {name: _spelled(value, {}) for name, value in settings.items() if isinstance(value, dict)}
    methods = table.get("method", "sift")
    if strays := own.keys() - set(map(str, methods if isinstance(methods, list) else [methods])):
        raise InputError(f"there are settings for {min(strays)}, which is not among the methods")
    for options, choice in _grid(table):
        for values, more in _grid(shared | own.get(str(options.get("method", "sift")), {})):
            yield _located(options, folder) | {"settings": values}, choice | more


def read_grid(path: Path, out: Path) -> list[tuple[Job, Choice]]:
    """All runs are checked before any starts. Paths are relative to the file."""
    try:
        runs: dict[Path, tuple[Job, Choice]] = {}
        table = _spelled(tomllib.loads(path.read_text("utf-8-sig")), _SPELLINGS)
        if not table:
            raise InputError('it has no options; give some, as in data = "mnist-sym40"')
        for count, (options, choice) in enumerate(_runs(table, path.parent)):
            if count == MAX_RUNS:
                raise InputError(f"the grid has more than {MAX_RUNS:,} runs, which is the limit")
            try:
                job = Job.of(options, out)
            except InputError as error:
                raise InputError(f"{error} (in the run with {choice})" if choice else error) from None
            runs.setdefault(job.folder, (job, choice))
        return list(runs.values())
    except (InputError, tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from None
