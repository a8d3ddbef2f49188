"""A run's folder, which one process at a time may write to."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from nlcl_fast.errors import InputError
from nlcl_fast.learner.storage import FILE_NAME
from nlcl_fast.runs.results import RESULT_FILE


def new_folder(name: str) -> Path:
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", f"{stem}-{attempt}" if attempt else stem) for attempt in count())
    return next(folder for folder in candidates if not folder.exists())


def check_unused(folder: Path, resume: bool) -> None:
    stored = (folder / FILE_NAME).exists()
    if (stored and not resume) or (not stored and (folder / RESULT_FILE).exists()):
        raise InputError(f"{folder} already holds a run; give --out another folder{', or add --resume' * stored}")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder and lock it. The lock ends with the process, however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is writing to {folder}") from None
        yield
    finally:
        os.close(handle)
