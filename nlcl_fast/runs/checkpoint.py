"""A run's checkpoint: its learner, and beside that what it takes to go on with the stream."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel
from torch import Tensor

from nlcl_fast.errors import InputError
from nlcl_fast.learner import storage
from nlcl_fast.learner.options import parse
from nlcl_fast.runs.config import RunConfig
from nlcl_fast.runs.loop import Cursor
from nlcl_fast.runs.monitor import Point

INCIDENTAL = {"root", "download", "device", "save_every", "tensorboard"}
"""Options that say nothing of what is learned."""
_FREE_ON_RESUME = INCIDENTAL | {"data", "test", "task_lists", "trusted", "weights", "skip_bad"}
"""These change no weight. The data may move, since its contents are compared instead."""


class RunState(BaseModel):
    config: RunConfig
    digest: int
    cursor: Cursor
    history: list[Point]
    inherited: int
    """How many samples the learner had seen before this run."""
    seconds: dict[str, float]
    peak_mib: dict[str, float]


class Checkpoint(NamedTuple):
    header: dict[str, Any]
    tensors: dict[str, Tensor]
    run: RunState

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        header, tensors = storage.read(folder / storage.FILE_NAME)
        if "run" not in header:
            raise InputError(f"{folder} holds a learner but no stream to resume; go on with it through --from")
        return cls(header, tensors, parse(RunState, header["run"]))

    def config_with(self, given: Mapping[str, Any]) -> RunConfig:
        """The run's options, of which any that are given again must be the same."""
        stored = self.run.config
        settings = stored.settings | given.get("settings", {})
        config = parse(RunConfig, stored.model_dump() | dict(given) | {"settings": settings})
        for name in sorted(RunConfig.model_fields.keys() - _FREE_ON_RESUME):
            if (was := getattr(stored, name)) != (now := getattr(config, name)):
                raise InputError(
                    f"the run was started with other settings: {name} was {was}, not {now}; "
                    "resume it as it was, or start a new run with another --out"
                )
        return config
