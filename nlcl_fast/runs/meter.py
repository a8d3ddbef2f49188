"""Time and peak memory, by stage."""

import resource
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from nlcl_fast.engine import Engine


def _peak_mib(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "linux":  # There, getrusage would count the peak of the process that started this one.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


class Meter:
    """On a GPU, memory is what PyTorch allocated during the stage. On a CPU, it is the process's peak so far."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.seconds: dict[str, float] = defaultdict(float)
        self.peak_mib: dict[str, float] = defaultdict(float)
        self._stage: str | None = None
        self._since = 0.0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self._engine.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._engine.device)
        self._stage, self._since = name, time.perf_counter()
        try:
            yield
        finally:
            self.read()
            self._stage = None

    def read(self) -> None:
        """Bring the figures of the stage that is under way up to date."""
        if name := self._stage:
            self._engine.wait()
            since, self._since = self._since, time.perf_counter()
            self.seconds[name] += self._since - since
            self.peak_mib[name] = max(self.peak_mib[name], _peak_mib(self._engine.device))
