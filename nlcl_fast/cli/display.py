"""What the command prints. Results go to standard output, and progress to standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from rich import progress as bars
from rich.console import Console

from nlcl_fast.data.datasets import DATASETS
from nlcl_fast.data.protocol import STREAMS
from nlcl_fast.engine import Engine
from nlcl_fast.methods import METHODS
from nlcl_fast.models import MODELS
from nlcl_fast.ops import backend_status
from nlcl_fast.runs.experiment import Experiment
from nlcl_fast.runs.loop import Progress
from nlcl_fast.runs.results import Result, versions

_SECONDS_BETWEEN_LOG_LINES = 15


def _show(rows: dict[str, str]) -> None:
    for name, value in rows.items():
        print(f"{name:<15}{value}")


def show_plan(experiment: Experiment) -> None:
    config, stream = experiment.config, experiment.stream
    memory = f"a memory of {config.memory:,}" if config.memory else "an unbounded memory"
    Console(stderr=True, soft_wrap=True).out(
        f"{config.data}: {len(stream.rows):,} samples of {len(stream.classes)} classes. "
        f"{config.method} with {config.model} and {memory}, "
        f"on {config.device} in {config.precision}.",
        highlight=False,
    )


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

    def advance(done: int, total: int) -> None:
        nonlocal logged
        now = time.monotonic()
        bar.update(task, completed=done, total=total, rate=done / (now - start))
        if not console.is_terminal and now - logged > _SECONDS_BETWEEN_LOG_LINES:
            logged = now
            console.print(bar.get_renderable())

    with bar:
        yield advance


def _percent(value: float | None, missing: str) -> str:
    return f"unknown: {missing}" if value is None else f"{value:.1f}%"


def show_result(result: Result) -> None:
    noise = "" if result.label_noise is None else f" (the stream's was {100 - result.label_noise:.1f}%)"
    _show(
        {
            "Accuracy": _percent(result.accuracy, "there is no test set"),
            "Memory purity": _percent(result.memory_purity, "there are no true labels") + noise,
            "Samples stored": f"{result.samples_stored:,}",
            "Training time": f"{result.train_seconds:.1f} s",
        }
    )


def show_location(path: Path) -> None:
    _show({"Results": str(path)})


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
            "methods": ", ".join(METHODS),
            "models": ", ".join(MODELS),
        }
    )
