"""The `nlcl` command. PyTorch is imported only once a command runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nlcl_fast import __version__
from nlcl_fast.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def main(
    _version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    """Learn in one pass from a drifting stream with wrong labels."""


def _settings(assignments: list[str]) -> dict[str, str]:
    if malformed := [text for text in assignments if "=" not in text]:
        raise InputError(f"--set takes NAME=VALUE, not {malformed[0]!r}")
    return dict(text.split("=", 1) for text in assignments)


@app.command()
def train(
    context: typer.Context,
    data: Annotated[str | None, Argument(help="A data set or a named stream; see `nlcl info`.")] = None,
    root: Annotated[Path | None, Option(help="The data's folder, in torchvision's layout. [default: data]")] = None,
    download: Annotated[bool, Option("--download", help="Fetch the data set if it is not there.")] = False,
    noise: Annotated[str | None, Option(help="sym:RATE, asym:RATE, pair:RATE, superclass:RATE or none.")] = None,
    split: Annotated[str | None, Option(help="Cut into tasks: disjoint or blurry:SHARE.")] = None,
    tasks: Annotated[int | None, Option(help="How many tasks to cut. [default: 5]")] = None,
    order: Annotated[str | None, Option(help="The classes of each task: random or published.")] = None,
    cut_by: Annotated[str | None, Option(help="The label that tasks are cut by: given or true.")] = None,
    task_lists: Annotated[Path | None, Option(help="DIR/PREFIX of PREFIX_task0.json, PREFIX_task1.json, ...")] = None,
    holdout: Annotated[float | None, Option(help="Test on this share of the training set instead.")] = None,
    method: Annotated[str | None, Option(help="sift, ntd or nlocl. [default: sift]")] = None,
    settings: Annotated[list[str] | None, Option("--set", help="A setting of the method, as NAME=VALUE.")] = None,
    model: Annotated[str | None, Option(help="See `nlcl info`. [default: compact on a CPU, resnet18 on a GPU]")] = None,
    memory: Annotated[int | None, Option(help="The most samples to keep. [default: 500; nlocl: no limit]")] = None,
    seed: Annotated[int | None, Option(help="Fixes the noise, the order and the learner. [default: 0]")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. [default: auto]")] = None,
    precision: Annotated[str | None, Option(help="auto, bfloat16 or float32. [default: auto]")] = None,
    out: Annotated[Path | None, Option(help="The folder for result.json. [default: a new one in runs/]")] = None,
) -> None:
    """Learn a stream, and report accuracy and memory purity.

    With no DATA, learn a drifting stream of bundled digits in which 40% of the labels are wrong.
    """
    from nlcl_fast.cli import display
    from nlcl_fast.engine.allocator import keep_freed_memory
    from nlcl_fast.runs.config import RunConfig, parse
    from nlcl_fast.runs.experiment import Experiment
    from nlcl_fast.runs.results import claim_folder

    given = {name: value for name, value in context.params.items() if value is not None and name != "out"}
    try:
        experiment = Experiment(parse(RunConfig, given | {"settings": _settings(settings or [])}))
        folder = claim_folder(out, f"{experiment.config.data}-{experiment.config.method}")
        keep_freed_memory()
        display.show_plan(experiment)
        with display.progress_bar() as progress:
            result = experiment.run(progress)
        display.show_result(result)
        display.show_location(result.write(folder))
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None


@app.command()
def info() -> None:
    """Show versions, which backends are live and why, and the names that `train` takes."""
    from nlcl_fast.cli import display

    display.show_info()
