"""A run's folder, and the result.json in it."""

import os
import platform
from datetime import datetime
from itertools import count
from pathlib import Path

import torch
from pydantic import BaseModel

from nlcl_fast import __version__
from nlcl_fast.errors import InputError
from nlcl_fast.runs.config import RunConfig

RESULT_FILE = "result.json"


class Result(BaseModel):
    """docs/command.md explains each field."""

    accuracy: float | None
    memory_purity: float | None
    label_noise: float | None
    classes: list[int | str]
    samples_seen: int
    samples_stored: int
    train_seconds: float
    train_seconds_by_stage: dict[str, float]
    peak_memory_mib: float
    peak_memory_mib_by_stage: dict[str, float]
    privileges: list[str]
    backend: str
    config: RunConfig
    versions: dict[str, str]

    def write(self, folder: Path) -> Path:
        unfinished = folder / f"{RESULT_FILE}.partial"
        unfinished.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
        return unfinished.replace(folder / RESULT_FILE)


def versions() -> dict[str, str]:
    return {"nlcl_fast": __version__, "python": platform.python_version(), "torch": torch.__version__}


def claim_folder(out: Path | None, name: str) -> Path:
    """Make the run's folder before training, so that a bad one costs no time. By default it is a new one in runs/."""
    if out is None:
        stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
        candidates = (Path("runs", f"{stem}-{attempt}" if attempt else stem) for attempt in count())
        out = next(folder for folder in candidates if not folder.exists())
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {out}: {error.strerror}") from None
    if (out / RESULT_FILE).exists():
        raise InputError(f"{out} already holds a run; give --out another folder")
    if not os.access(out, os.W_OK):
        raise InputError(f"cannot write to {out}; give --out another folder")
    return out
