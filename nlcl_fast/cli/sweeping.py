"""`nlcl sweep` and `nlcl reproduce`."""

import signal
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from nlcl_fast.cli.exits import one_line_errors
from nlcl_fast.cli.training import Scale, Settings, settings_of
from nlcl_fast.errors import InputError
from nlcl_fast.sweeps import forks

if TYPE_CHECKING:
    from nlcl_fast.sweeps.jobs import Job

Workers = Annotated[int, Option(min=1, max=1024, help="Without Ray: how many runs go at once.")]
OnRay = Annotated[bool, Option("--ray", help="Run on a Ray instance of its own.")]
Address = Annotated[str | None, Option(help="Run on this Ray cluster.")]
Cpus = Annotated[int, Option(min=1, help="On Ray: the cores for each run.")]
Gpus = Annotated[
    float | None, Option(min=0, max=1, help="On Ray: the share of a GPU for each run. [default: 1, if any]")
]


def _prepare(ray: bool, address: str | None, gpus: float | None) -> None:
    if not (ray or address):
        if gpus is not None:
            raise InputError("--gpus is for --ray or --address; without them, --workers runs share the GPUs")
        forks.start()


def _run(jobs: Sequence["Job"], workers: int, ray: bool, address: str | None, cpus: int, gpus: float | None) -> bool:
    """Returns whether all are finished."""
    from nlcl_fast.sweeps.cluster import run_on_ray
    from nlcl_fast.sweeps.local import run_locally

    todo, start = [job for job in jobs if not job.finished], time.monotonic()
    typer.echo(f"{len(todo):,} of {len(jobs):,} runs are left to do, in {jobs[0].folder.parent}", err=True)
    if not todo:
        return True
    jobs[0].folder.parent.mkdir(parents=True, exist_ok=True)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(run_on_ray(todo, address, cpus, gpus) if ray or address else run_locally(todo, workers)) as ended:
            for count, job in enumerate(ended, 1):
                outcome = "done" if job.finished else f"failed: {job.failure()}"
                typer.echo(
                    f"[{count}/{len(todo)}, {time.monotonic() - start:.0f} s] {job.folder.name} {outcome}", err=True
                )
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command goes on from the checkpoints.", err=True)
        raise typer.Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, before)
    return all(job.finished for job in jobs)


def sweep(
    file: Annotated[Path, Argument(help="A TOML file of train's options, in which each list is an axis.")],
    out: Annotated[Path | None, Option(help="The folder of the runs. [default: runs/ and the file's name]")] = None,
    workers: Workers = 1,
    ray: OnRay = False,
    address: Address = None,
    cpus: Cpus = 1,
    gpus: Gpus = None,
) -> None:
    """Run a grid of methods, streams and seeds. Finished runs are not repeated."""
    with one_line_errors():
        _prepare(ray, address, gpus)
        from nlcl_fast.sweeps import grid, summary

        runs = grid.read_grid(file, out := out or Path("runs", file.stem))
        complete = _run([job for job, _ in runs], workers, ray, address, cpus, gpus)
        summary.write_csv(runs, out)
        typer.echo(summary.summary(runs))
    raise typer.Exit(0 if complete else 1)


def _listed(texts: list[str] | None) -> list[str]:
    return [word for text in texts or () for word in text.replace(",", " ").split()]


def reproduce(
    table: Annotated[str | None, Argument(help="Such as nlocl-2 or ntd-3. With none, list them.")] = None,
    rows: Annotated[list[str] | None, Option(help="Only these, with commas between them.")] = None,
    columns: Annotated[list[str] | None, Option(help="Only these, such as sym40.")] = None,
    seeds: Annotated[str, Option(help="The seeds themselves, with commas between them.")] = "1,2,3",
    scale: Scale = None,
    settings: Settings = None,
    model: Annotated[str | None, Option(help="A network in place of the paper's.")] = None,
    root: Annotated[Path, Option(help="The folder of the data sets.")] = Path("data"),
    download: Annotated[bool, Option("--download", help="Fetch a data set if it is not there.")] = False,
    task_lists: Annotated[
        Path | None, Option(help="The folder of NTD's published streams. [default: generate]")
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    out: Annotated[Path, Option(help="The folder of the runs, which tables share.")] = Path("runs/reproduce"),
    workers: Workers = 1,
    ray: OnRay = False,
    address: Address = None,
    cpus: Cpus = 1,
    gpus: Gpus = None,
) -> None:
    """Run a table of either paper, and print our figures beside the published ones."""
    with one_line_errors():
        if table:
            _prepare(ray, address, gpus)
        from nlcl_fast.sweeps import tables

        if table is None:
            for name, each in tables.tables().items():
                typer.echo(f"{name}: {each.title}\n  columns: {' '.join(each.columns)}\n  rows: {' '.join(each.rows)}")
            return
        if not _listed([seeds]) or not all(map(str.isdecimal, _listed([seeds]))):
            raise InputError(f"--seeds takes numbers with commas between them, as in 1,2,3, not {seeds!r}")
        changes = {
            "root": str(root.absolute()),
            "download": download,
            "device": device,
            "settings": settings_of(settings, scale),
        }
        reproduction = tables.Reproduction(
            tables.find_table(table),
            _listed(rows),
            _listed(columns),
            list(map(int, _listed([seeds]))),
            task_lists,
            changes | ({"model": model} if model else {}),
            out,
        )
        complete = _run(reproduction.jobs, workers, ray, address, cpus, gpus)
        typer.echo(reproduction.text())
    raise typer.Exit(0 if complete else 1)
