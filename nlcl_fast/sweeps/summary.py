"""Runs that differ only in their seed, as rows of a table."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from nlcl_fast.data.spreadsheet_text import guarded
from nlcl_fast.files import replacing
from nlcl_fast.runs.results import Result, spread
from nlcl_fast.sweeps.grid import Choice
from nlcl_fast.sweeps.jobs import Job

CSV_FILE = "results.csv"
COSTS = "Stored", "Steps", "Privileges"
MEASURES = {"Accuracy": "accuracy", "Forgetting": "forgetting", "Purity": "memory_purity", "Seconds": "train_seconds"}
_CSV_FIELDS = (
    *MEASURES.values(),
    "average_accuracy",
    "memory_balance",
    "peak_memory_mib",
    "samples_stored",
    "steps",
    "scaled",
)


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    cells = [[" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [map(str.ljust, row, widths) for row in (cells[0], ["-" * width for width in widths], *cells[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def measures(results: Sequence[Result]) -> list[str]:
    return [spread(getattr(result, field) for result in results) for field in MEASURES.values()]


def costs(results: Sequence[Result]) -> list[str]:
    """The most that any of the runs took."""
    if not results:
        return [""] * len(COSTS)
    steps = f"{max(result.steps for result in results):,}{' (scaled)' * any(result.scaled for result in results)}"
    privileges = dict.fromkeys(name for result in results for name in result.privileges)
    return [f"{max(result.samples_stored for result in results):,}", steps, ", ".join(privileges)]


def _axes(runs: Iterable[tuple[Job, Choice]]) -> list[str]:
    return list(dict.fromkeys(name for _, choice in runs for name in choice))


def summary(runs: Sequence[tuple[Job, Choice]]) -> str:
    axes = [name for name in _axes(runs) if name != "seed"]
    groups = defaultdict(list)
    for job, choice in runs:
        groups[tuple(str(choice.get(name, "")) for name in axes)].append(job.result())
    rows = [[*axes, "Runs", *MEASURES, *COSTS]]
    for values, group in groups.items():
        results = [result for result in group if result]
        rows.append([*values, f"{len(results)} of {len(group)}", *measures(results), *costs(results)])
    return markdown(rows)


def write_csv(runs: Sequence[tuple[Job, Choice]], out: Path) -> None:
    axes = _axes(runs)
    with replacing(out / CSV_FILE) as unfinished, unfinished.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["run", *axes, *_CSV_FIELDS, "error"])
        for job, choice in runs:
            result, texts = job.result(), [job.folder.name, *[choice.get(name, "") for name in axes]]
            cells = *texts, *[getattr(result, field, None) for field in _CSV_FIELDS], job.failure()
            writer.writerow(guarded(cell) if isinstance(cell, str) else cell for cell in cells)
