"""What a run reports, in result.json."""

import json
import platform
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel

from nlcl_fast import __version__
from nlcl_fast.errors import InputError
from nlcl_fast.files import replacing
from nlcl_fast.runs.monitor import Point

RESULT_FILE = "result.json"


class Result(BaseModel):
    """docs/command.md explains each field."""

    accuracy: float | None
    accuracy_by_class: list[float | None]
    average_accuracy: float | None
    task_matrix: list[list[float | None]] | None
    forgetting: float | None
    history: list[Point]
    memory_purity: float | None
    memory_balance: float | None
    memory_by_class: list[int]
    label_noise: float | None
    classes: list[bool | int | str]
    samples_seen: int
    samples_stored: int
    steps: int
    scaled: bool
    skipped: list[str]
    train_seconds: float
    train_seconds_by_stage: dict[str, float]
    peak_memory_mib: float
    peak_memory_mib_by_stage: dict[str, float]
    privileges: list[str]
    backend: str
    config: dict[str, Any]
    """Not checked, so that the result of a method from outside can be read without it."""
    versions: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate(json.loads((folder / RESULT_FILE).read_bytes()))
        except FileNotFoundError:
            raise InputError(f"there is no finished run in {folder}") from None
        except ValueError:
            raise InputError(f"{folder / RESULT_FILE} is damaged, or is not a run's result") from None

    def write(self, folder: Path) -> None:
        with replacing(folder / RESULT_FILE) as unfinished:
            unfinished.write_text(json.dumps(self.model_dump(mode="json"), indent=2) + "\n")


def versions() -> dict[str, str]:
    return {"nlcl_fast": __version__, "python": platform.python_version(), "torch": torch.__version__}


def spread(values: Iterable[float | None], digits: int = 1) -> str:
    """The mean of those that are known and, if they are several, their sample deviation."""
    known = [value for value in values if value is not None]
    deviation = f" ± {statistics.stdev(known):.{digits}f}" if len(known) > 1 else ""
    return f"{statistics.fmean(known):.{digits}f}{deviation}" if known else "-"
