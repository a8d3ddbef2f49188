"""What the command prints. Results go to standard output, and progress to standard error."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from rich import progress as bars
from rich.console import Console

from nlcl_fast.data.datasets import DATASETS
from nlcl_fast.data.part import sorted_by_label
from nlcl_fast.data.protocol import STREAMS
from nlcl_fast.engine import Engine
from nlcl_fast.methods import listed_methods
from nlcl_fast.models import MODELS
from nlcl_fast.ops import backend_status
from nlcl_fast.runs.experiment import Experiment, Progress
from nlcl_fast.runs.results import RESULT_FILE, Result, versions

_SECONDS_BETWEEN_LOG_LINES = 15


def _show(rows: dict[str, str]) -> None:
    for name, value in rows.items():
        print(f"{name:<15}{value}")


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def show_plan(experiment: Experiment) -> None:
    core, arrivals = experiment.core, experiment.stream.arrivals
    options, shape = core.options, " × ".join(map(str, core.form.shape if core.form else ()))
    memory = {None: "an unbounded memory", 0: "no memory"}.get(options.memory) or f"a memory of {options.memory:,}"
    _note(
        f"{experiment.config.data}: {len(arrivals.rows):,} samples of {shape}, in {len(arrivals.classes):,} classes. "
        f"{options.method} with {options.model} and {memory}, on {core.engine.device} in {core.engine.precision}."
    )
    one_pass = arrivals.labels[: len(arrivals.labels) // experiment.config.passes]
    if len(experiment.stream.task_sizes) == 1 and sorted_by_label(one_pass):
        _note(
            "Note: the data is sorted by label. Unless that is how it really arrives, --shuffle will learn it better."
        )


def show_stop(folder: Path) -> None:
    _note(f"Stopped and saved. To go on: nlcl train --resume --out {shlex.quote(str(folder))}")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A live bar on a terminal. In a log, a line now and then."""
    console = Console(stderr=True)
    bar = bars.Progress(
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[rate]:,.0f} samples/s"),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=console,
        refresh_per_second=4,
    )
    task = bar.add_task("", rate=0)
    start = logged = time.monotonic()
    first: int | None = None

    def advance(done: int, total: int) -> None:
        nonlocal logged, first
        now, first = time.monotonic(), done if first is None else first
        bar.update(task, completed=done, total=total, rate=(done - first) / (now - start))
        if not console.is_terminal and now - logged > _SECONDS_BETWEEN_LOG_LINES:
            logged = now
            console.print(bar.get_renderable())

    with bar:
        yield advance


def _percent(value: float | None, missing: str) -> str:
    return f"unknown: {missing}" if value is None else f"{value:.1f}%"


def show_result(result: Result, folder: Path) -> None:
    for fault in result.skipped:
        _note(f"Skipped {fault}")
    noise = (
        ""
        if result.label_noise is None or result.memory_purity is None
        else f" (the stream's was {100 - result.label_noise:.1f}%)"
    )
    purity = _percent(result.memory_purity, "there are no true labels") + noise
    rows = {
        "Accuracy": _percent(result.accuracy, "there is no test set"),
        "Forgetting": "" if result.forgetting is None else f"{result.forgetting:.1f} points",
        "Memory purity": purity if any(result.memory_by_class) else "",
        "Samples stored": f"{result.samples_stored:,}",
        "Steps": f"{result.steps:,}{', on a scaled schedule' * result.scaled}",
        "Privileges": ", ".join(result.privileges),
        "Training time": f"{result.train_seconds:.1f} s",
        "Results": str(folder / RESULT_FILE),
    }
    _show({name: text for name, text in rows.items() if text})


def show_info() -> None:
    engine = Engine()
    kernels = {
        name: f"{'live' if status.device_type else 'off'}: {status.reason}" for name, status in backend_status().items()
    }
    _show(
        {
            **versions(),
            "device": f"{engine.device}, {engine.precision}, {torch.get_num_threads()} threads",
            "reference": "live: plain PyTorch, on any device",
            **kernels,
            "data sets": ", ".join(DATASETS),
            "named streams": ", ".join(STREAMS),
            "methods": listed_methods(),
            "models": ", ".join([*MODELS, "timm/NAME"]),
        }
    )
