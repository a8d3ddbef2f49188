"""`nlcl train`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nlcl_fast.cli.exits import one_line_errors
from nlcl_fast.errors import InputError

Settings = Annotated[list[str] | None, Option("--set", help="A setting of the method, as NAME=VALUE.")]
Scale = Annotated[float | None, Option(help="Shorten the method's schedule to this share, for a quick look.")]


def settings_of(assignments: list[str] | None, scale: float | None) -> dict[str, Any]:
    if malformed := [text for text in assignments or () if "=" not in text]:
        raise InputError(f"--set takes NAME=VALUE, not {malformed[0]!r}")
    return dict(text.split("=", 1) for text in assignments or ()) | ({} if scale is None else {"scale": scale})


def train(
    context: typer.Context,
    data: Annotated[
        str | None, Argument(help="A folder, a .csv, .jsonl or .npz file, or a name from `nlcl info`.")
    ] = None,
    test: Annotated[Path | None, Option(help="A folder or file to measure accuracy on.")] = None,
    root: Annotated[Path | None, Option(help="The folder of a named data set. [default: data]")] = None,
    download: Annotated[bool | None, Option("--download", help="Fetch the data set if it is not there.")] = None,
    label_column: Annotated[str | None, Option(help="A table's column of labels. [default: label]")] = None,
    path_column: Annotated[str | None, Option(help="A manifest's column of paths. [default: path]")] = None,
    ignore_column: Annotated[list[str] | None, Option(help="A table's column that is not a feature.")] = None,
    skip_bad: Annotated[
        bool | None, Option("--skip-bad", help="Report samples that cannot be read, and go on.")
    ] = None,
    shuffle: Annotated[bool | None, Option(help="[default: only folders are shuffled]")] = None,
    passes: Annotated[int | None, Option(help="How many times to read the data. [default: 1]")] = None,
    noise: Annotated[str | None, Option(help="sym:RATE, asym:RATE, pair:RATE, superclass:RATE or none.")] = None,
    split: Annotated[str | None, Option(help="Cut into tasks: disjoint or blurry:SHARE.")] = None,
    tasks: Annotated[int | None, Option(help="How many tasks to cut. [default: 5]")] = None,
    order: Annotated[str | None, Option(help="The classes of each task: random or published.")] = None,
    cut_by: Annotated[str | None, Option(help="The label that tasks are cut by: given or true.")] = None,
    task_lists: Annotated[Path | None, Option(help="DIR/PREFIX of PREFIX_task0.json, PREFIX_task1.json, ...")] = None,
    holdout: Annotated[float | None, Option(help="Test on this share of the training set instead.")] = None,
    method: Annotated[str | None, Option(help="sift, ntd, nlocl, or another from `nlcl info`. [default: sift]")] = None,
    settings: Settings = None,
    scale: Scale = None,
    trusted: Annotated[
        Path | None, Option(help="For +l2r: a folder or file of samples whose labels are right.")
    ] = None,
    model: Annotated[
        str | None, Option(help="A name from `nlcl info`, or timm/NAME. [default: to suit the data]")
    ] = None,
    frozen: Annotated[
        bool | None, Option("--frozen", help="Learn from a timm model's features, without training it.")
    ] = None,
    weights: Annotated[Path | None, Option(help="A timm model's .safetensors file, in place of a download.")] = None,
    size: Annotated[str | None, Option(help="Resize pictures to SIDE or HEIGHTxWIDTH.")] = None,
    mirror: Annotated[
        bool | None, Option(help="Train on mirrored pictures too. [default: if they are in colour]")
    ] = None,
    memory: Annotated[int | None, Option(help="The most samples to keep. [default: 500, for most]")] = None,
    seed: Annotated[int | None, Option(help="Fixes the noise, the order and the learner. [default: 0]")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. [default: auto]")] = None,
    precision: Annotated[str | None, Option(help="auto, bfloat16 or float32. [default: auto]")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. [default: a new one in runs/]")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out from its last checkpoint.")] = False,
    start_from: Annotated[Path | None, Option("--from", help="Start from another run's learner.")] = None,
    save_every: Annotated[float | None, Option(help="Seconds between checkpoints. [default: 60]")] = None,
    points: Annotated[int | None, Option(help="How often to measure along the stream, at least. [default: 5]")] = None,
    tensorboard: Annotated[
        bool | None, Option("--tensorboard", help="Log those measurements in the run's folder.")
    ] = None,
) -> None:
    """Learn a stream, store the learner, and report accuracy and memory purity.

    With no DATA, learn a drifting stream of bundled digits in which 40% of the labels are wrong.
    """
    given = {
        name: value
        for name, value in context.params.items()
        if value not in (None, ()) and name not in ("out", "resume", "scale")
    }
    with one_line_errors():
        if resume and out is None:
            raise InputError("--resume needs the run's folder, as --out")
        _train(given | {"settings": settings_of(settings, scale)}, out, resume)


def _train(given: dict[str, Any], out: Path | None, resume: bool) -> None:
    from nlcl_fast.cli import display
    from nlcl_fast.engine.allocator import keep_freed_memory
    from nlcl_fast.runs.experiment import Experiment, Stopped
    from nlcl_fast.runs.folder import check_unused, claimed, new_folder
    from nlcl_fast.runs.signals import deferred_signals

    if out:
        check_unused(out, resume)
    experiment = Experiment.of(given, out if resume else None)
    folder = out or new_folder(f"{Path(experiment.config.data).stem}-{experiment.core.options.method}")
    keep_freed_memory()
    with claimed(folder), deferred_signals() as signals:
        check_unused(folder, resume)
        display.show_plan(experiment)
        try:
            with display.progress_bar() as show:

                def progress(done: int, total: int) -> None:
                    show(done, total)
                    if signals:
                        raise Stopped

                result = experiment.run(progress, folder)
        except Stopped:
            display.show_stop(folder)
            raise typer.Exit(128 + signals[0]) from None
    display.show_result(result, folder)
