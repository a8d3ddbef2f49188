"""The papers' tables: which runs fill each cell, and our figures beside the published ones."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from nlcl_fast.errors import InputError
from nlcl_fast.runs.results import Result, spread
from nlcl_fast.sweeps.jobs import Job
from nlcl_fast.sweeps.summary import COSTS, costs, markdown

_BLURRY = {"cifar10": ("resnet18", 500), "cifar100": ("resnet32", 2000)}
_LIST_NAMES = {"mini-webvision": "webvision.*", "food-101n": "food.*"}
_STAGED_STREAM = "cifar10-sym40"
"""That of the tables whose columns are stages."""


class Table(BaseModel):
    """One entry of published.toml."""

    name: str
    title: str
    measure: Literal["accuracy", "memory_purity", "hours", "peak_memory_mib"] = "accuracy"
    columns: list[str]
    published: dict[str, list[float]]
    deviations: dict[str, list[float]] = {}
    variants: dict[str, dict[str, Any]] = {}
    """The settings of rows that are ablations of nlocl."""

    @property
    def rows(self) -> list[str]:
        return [*self.published, "sift"]

    def measured(self, result: Result, column: str) -> float | None:
        if self.measure == "hours":
            return (result.train_seconds if column == "overall" else result.train_seconds_by_stage[column]) / 3600
        if self.measure == "peak_memory_mib":
            return result.peak_memory_mib_by_stage[column]
        return getattr(result, self.measure)

    def published_text(self, row: str, column: str) -> str:
        at = self.columns.index(column)
        figure = (
            f"{self.published[row][at]:.{self.digits if self.measure != 'hours' else 2}f}"
            if row in self.published
            else ""
        )
        return figure + (f" ± {self.deviations[row][at]:.1f}" if row in self.deviations else "")

    @property
    def digits(self) -> int:
        return {"hours": 4, "peak_memory_mib": 0}.get(self.measure, 1)

    def options(self, row: str, column: str, seed: int, task_lists: Path | None) -> dict[str, Any]:
        run = {"method": "nlocl" if row in self.variants else row, "settings": self.variants.get(row, {}), "seed": seed}
        if self.name.startswith("nlocl"):
            return run | {"data": column}
        stream = column if "-" in column else _STAGED_STREAM
        if stream in _LIST_NAMES:
            run, lists, generated = run | {"data": stream}, f"{_LIST_NAMES[stream]}_train_blurry10", {}
        else:
            data, kind, percent = re.findall(r"(\w+)-(a?sym)(\d+)", stream)[0]
            model, memory = _BLURRY[data]
            run |= {"data": data, "memory": memory, "model": model if row == "sift" else f"{model}-ntd"}
            lists = f"{data}_train_blurry10_{kind}N{percent}"
            generated = {"noise": f"{'sym' if kind == 'sym' else 'pair'}:{int(percent) / 100}", "split": "blurry:0.1"}
        return run | ({"task_lists": _find_lists(task_lists, lists, seed)} if task_lists else generated)


def _find_lists(folder: Path, pattern: str, seed: int) -> str:
    for path in sorted(folder.iterdir()):
        if found := re.fullmatch(rf"({pattern}_rand{seed}_cls\d+)_task0\.json", path.name, re.IGNORECASE):
            return str(path.absolute().with_name(found[1]))
    wanted = f"{pattern.replace('.*', '*')}_rand{seed}_cls*_task0.json"
    raise InputError(f"{folder} has no {wanted}; choose other --columns or --seeds, or leave out --task-lists")


@cache
def tables() -> dict[str, Table]:
    entries = tomllib.loads(files(__package__).joinpath("published.toml").read_text("utf-8"))
    return {name: Table(name=name, **entry) for name, entry in entries.items()}


def find_table(name: str) -> Table:
    spelled = {key.replace("-", ""): table for key, table in tables().items()}
    if not (table := spelled.get(re.sub(r"[\W_]|table", "", name.lower()))):
        raise InputError(f"there is no table {name!r}; choose from {', '.join(tables())}")
    return table


def _chosen(kind: str, known: Sequence[str], asked: Sequence[str]) -> list[str]:
    """A column also goes by the part of its name after the data set."""
    matches = {
        name: [k for k in known if name.lower() in (k, k.rpartition("-")[2] * (kind == "column"))] for name in asked
    }
    if unknown := [name for name, found in matches.items() if not found]:
        raise InputError(f"this table has no {kind} {unknown[0]!r}; choose from {', '.join(known)}")
    return [name for name in known if not asked or any(name in found for found in matches.values())]


class Reproduction:
    """Some rows and columns of a table. `changes` are options of `nlcl train` that replace the paper's."""

    def __init__(
        self,
        table: Table,
        rows: Sequence[str],
        columns: Sequence[str],
        seeds: Sequence[int],
        task_lists: Path | None,
        changes: Mapping[str, Any],
        out: Path,
    ) -> None:
        self._table, self._seeds, self._task_lists, self._changes = (
            table,
            list(dict.fromkeys(seeds)),
            task_lists,
            changes,
        )
        self._rows, self._columns = _chosen("row", table.rows, rows), _chosen("column", table.columns, columns)

        def job(row: str, column: str, seed: int) -> Job:
            options = table.options(row, column, seed, task_lists)
            return Job.of(
                options | {"points": 0, **changes, "settings": options["settings"] | changes.get("settings", {})}, out
            )

        self._cells = {(r, c): [job(r, c, seed) for seed in self._seeds] for r in self._rows for c in self._columns}
        self.jobs = list({job.folder: job for cell in self._cells.values() for job in cell}.values())

    def _ours(self, row: str, column: str) -> tuple[str, list[Result]]:
        table, results = self._table, [result for job in self._cells[row, column] if (result := job.result())]
        text = spread((table.measured(result, column) for result in results), table.digits)
        return text + f" ({len(results)} of {len(self._seeds)} runs)" * (len(results) < len(self._seeds)), results

    def text(self) -> str:
        table = self._table
        lines = [
            ["Method", *[f"{column}: {whose}" for column in self._columns for whose in ("ours", "published")], *COSTS]
        ]
        for row in self._rows:
            ours = {column: self._ours(row, column) for column in self._columns}
            cells = [text for column in ours for text in (ours[column][0], table.published_text(row, column))]
            lines.append([row, *cells, *costs([result for _, results in ours.values() for result in results])])

        notes = [f"Ours: the final model's mean ± deviation over the seeds {', '.join(map(str, self._seeds))}."]
        if table.name.startswith("ntd"):
            notes.append(f"The streams are {'the published task lists' if self._task_lists else 'generated here'}.")
        changed = {name: value for name, value in self._changes.items() if name in ("model", "memory")}
        if changed := changed | self._changes.get("settings", {}):
            notes.append(f"Unlike the paper, ours ran with {', '.join(f'{n}={v}' for n, v in changed.items())}.")
        return f"{table.name}: {table.title}\n\n{markdown(lines)}\n\n{' '.join(notes)}"
