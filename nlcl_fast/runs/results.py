"""What a run reports, in result.json."""

import json
import platform
from pathlib import Path

import torch
from pydantic import BaseModel

from nlcl_fast import __version__
from nlcl_fast.files import replacing
from nlcl_fast.runs.config import RunConfig

RESULT_FILE = "result.json"


class Result(BaseModel):
    """docs/command.md explains each field."""

    accuracy: float | None
    memory_purity: float | None
    label_noise: float | None
    classes: list[bool | int | str]
    samples_seen: int
    samples_stored: int
    skipped: list[str]
    train_seconds: float
    train_seconds_by_stage: dict[str, float]
    peak_memory_mib: float
    peak_memory_mib_by_stage: dict[str, float]
    privileges: list[str]
    backend: str
    config: RunConfig
    versions: dict[str, str]

    def write(self, folder: Path) -> None:
        with replacing(folder / RESULT_FILE) as unfinished:
            unfinished.write_text(json.dumps(self.model_dump(mode="json"), indent=2) + "\n")


def versions() -> dict[str, str]:
    return {"nlcl_fast": __version__, "python": platform.python_version(), "torch": torch.__version__}
