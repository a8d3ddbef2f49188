"""The commands that work on a stored learner."""

import csv
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nlcl_fast.cli.exits import one_line_errors
from nlcl_fast.data.spreadsheet_text import guarded
from nlcl_fast.errors import InputError

Run = Annotated[Path, Argument(help="A run's folder, or a file from Learner.save.")]


def _print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    rows = iter(rows)
    first = list(islice(rows, 1))  # Most errors come by now, and should leave no header behind.
    sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for row in chain([header], first, rows):
        writer.writerow(f"{cell:.4f}" if isinstance(cell, float) else guarded(str(cell)) for cell in row)


def predict(
    run: Run,
    source: Annotated[Path, Argument(metavar="INPUT", help="A picture, a folder, a manifest, a table or an .npz.")],
    path_column: Annotated[str | None, Option(help="A manifest's column of paths. [default: path]")] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Report samples that cannot be read, and go on.")] = False,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Print item,label,confidence for each sample."""
    from nlcl_fast.runs import finished

    skip = (lambda fault: typer.echo(f"Skipped {fault}", err=True)) if skip_bad else None
    with one_line_errors():
        rows = finished.predictions(finished.open_trained(run, device), source, path_column, skip)
        _print_csv(["item", "label", "confidence"], rows)


def audit(
    run: Annotated[Path, Argument(help="A run's folder.")],
    rescore: Annotated[bool, Option(help="Read the data again, and score it with the final model.")] = True,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Print item,given,suggested,probability_wrong for each sample of the stream, likeliest first."""
    from nlcl_fast.runs import auditing

    with one_line_errors():
        found = auditing.audit(run, rescore=rescore, device=device)
        typer.echo(found, err=True)
        _print_csv(["item", "given", "suggested", "probability_wrong"], found)


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="The folders of runs, or of sweeps.")],
    out: Annotated[
        Path | None, Option(help="The page to write. [default: report.html, in the folder if it is one]")
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Write one HTML page that works offline: of a run, or of several side by side."""
    from nlcl_fast.report import write_report

    with one_line_errors():
        typer.echo(write_report(runs, out, device))


def memory(run: Run) -> None:
    """Print item,label for each sample in the replay memory."""
    from nlcl_fast.runs import finished

    with one_line_errors():
        _print_csv(["item", "label"], finished.open_trained(run).remembered().items())


def relabel(
    run: Run, corrections: Annotated[Path, Argument(help="A CSV file with the columns item and label.")]
) -> None:
    """Correct labels in the replay memory. Later training replays them so."""
    from nlcl_fast.runs import finished

    with one_line_errors():
        count, classes = finished.relabel(run, corrections)
    typer.echo(f"Corrected {count:,} label(s)." + (f" New classes: {classes}" if classes else ""))


def export(run: Run, file: Annotated[Path, Argument(help="The file to write, such as model.pt2.")]) -> None:
    """Write the predictor for torch.export.load, with its preprocessing and class names."""
    from nlcl_fast.runs import finished

    with one_line_errors():
        if file.exists():
            raise InputError(f"{file} exists; remove it, or choose another name")
        finished.open_trained(run).export(file)
    typer.echo(f"Wrote {file}, for torch.export.load.")
