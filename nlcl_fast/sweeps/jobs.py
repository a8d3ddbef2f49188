"""One run of a sweep: where it is kept, and how a worker does it."""

import hashlib
import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nlcl_fast.engine.allocator import keep_freed_memory
from nlcl_fast.errors import InputError
from nlcl_fast.learner import storage
from nlcl_fast.learner.options import parse
from nlcl_fast.runs import plugins
from nlcl_fast.runs.checkpoint import INCIDENTAL
from nlcl_fast.runs.config import RunConfig
from nlcl_fast.runs.experiment import Experiment, Progress
from nlcl_fast.runs.folder import claimed
from nlcl_fast.runs.results import RESULT_FILE, Result
from nlcl_fast.runs.streams import Source

ERROR_FILE = "error.txt"
RETRIES = 2
"""For a worker that dies. An error would only come again."""


class Job(NamedTuple):
    options: dict[str, Any]
    config: RunConfig
    folder: Path
    plugins: tuple[Path, ...]

    @classmethod
    def of(cls, options: Mapping[str, Any], out: Path) -> "Job":
        """Its folder follows from what it learns, so that any sweep into `out` finds it again."""
        config = parse(RunConfig, options)
        settled = config.model_copy(update={"settings": config.method_settings.model_dump(exclude_defaults=True)})
        key = hashlib.sha256(settled.model_dump_json(exclude=INCIDENTAL).encode(errors="replace")).hexdigest()[:10]
        name = re.sub(r"[^\w+.-]", "_", f"{Path(options.get('data', 'demo')).stem[:40]}-{config.method}")
        return cls(dict(options), config, out.absolute() / f"{name}-seed{config.seed}-{key}", tuple(plugins.loaded))

    @property
    def finished(self) -> bool:
        return (self.folder / RESULT_FILE).exists()

    def result(self) -> Result | None:
        return Result.read(self.folder) if self.finished else None

    def run(self, threads: int, progress: Progress = lambda _done, _total: None, source: Source | None = None) -> None:
        """From its last checkpoint, if it has one."""
        plugins.load(self.plugins)
        torch.set_num_threads(threads)
        keep_freed_memory()
        with claimed(self.folder):
            (self.folder / ERROR_FILE).unlink(missing_ok=True)
            if not self.finished:
                resumed = self.folder if (self.folder / storage.FILE_NAME).exists() else None
                Experiment.of(self.options, resumed, source).run(progress, self.folder)

    def note_failure(self, error: BaseException | str) -> None:
        """The first line is the cause. A fault that is not the input's also gets its traceback."""
        unexpected = isinstance(error, BaseException) and not isinstance(error, InputError | OSError)
        details = traceback.format_exception(error) if unexpected else []  # type: ignore[arg-type]
        self.folder.mkdir(parents=True, exist_ok=True)
        cause = f"{type(error).__name__}: {error}" if unexpected else error
        (self.folder / ERROR_FILE).write_text("".join([f"{cause}\n", *details]), "utf-8", "replace")

    def failure(self) -> str | None:
        path = self.folder / ERROR_FILE
        return path.read_text("utf-8").partition("\n")[0] if path.exists() and not self.finished else None
