"""A run's measurements, for TensorBoard."""

from importlib.util import find_spec
from pathlib import Path

from nlcl_fast.errors import InputError
from nlcl_fast.runs.monitor import Point


def check_installed() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs that package: pip install 'nlcl_fast[tensorboard]'")


def log(folder: Path, point: Point) -> None:
    from torch.utils.tensorboard import SummaryWriter

    by_task = {f"accuracy_by_task/{task}": value for task, value in enumerate(point.accuracy_by_task, 1)}
    # The purge hides what a run logged after its last checkpoint, if it has been resumed from there.
    with SummaryWriter(folder / "tensorboard", purge_step=point.arrived) as writer:
        for name, value in (point.model_dump(exclude={"arrived", "accuracy_by_task"}) | by_task).items():
            if value is not None:
                writer.add_scalar(name, value, point.arrived)
