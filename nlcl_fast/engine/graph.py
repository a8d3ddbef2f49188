"""Replays a step as one CUDA graph."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor

from nlcl_fast.branches import branching_from, trunk

Result = TypeVar("Result")

REHEARSALS = 3
"""Eager calls before a capture. They compile kernels and create optimiser state, and they count as real steps."""


class Recorder(Protocol):
    def rehearse(self, call: Callable[[], Result]) -> tuple[Result, bool]:
        """Run `call`. Return its result, and whether it could have been captured."""

    def capture(self, call: Callable[[], Result]) -> tuple[Result, Callable[[], None]]:
        """Run `call`. Return its result, and a function that repeats the same work on the same memory."""


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Freeing an old graph during a capture would break that capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class CudaRecorder:
    def __init__(self, device: torch.device, *generators: torch.Generator) -> None:
        self._device, self._generators = device, generators
        self._stream = trunk(device, get_ident())
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()

    def rehearse(self, call: Callable[[], Result]) -> tuple[Result, bool]:
        # A failed capture can leave CUDA unusable, so look for its usual cause beforehand: a wait for the device.
        current, debug_mode = torch.cuda.current_stream(self._device), torch.cuda.get_sync_debug_mode()
        self._stream.wait_stream(current)
        with warnings.catch_warnings(record=True) as caught, branching_from(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = call()
            finally:
                torch.cuda.set_sync_debug_mode(debug_mode)
                current.wait_stream(self._stream)
        return result, not any("called a synchronizing" in str(warning.message) for warning in caught)

    def capture(self, call: Callable[[], Result]) -> tuple[Result, Callable[[], None]]:
        with torch.cuda.device(self._device):
            if not self._graphs:  # A pool ends with the last graph in it.
                self._pool = torch.cuda.graph_pool_handle()
            self._graphs.add(graph := torch.cuda.CUDAGraph())
            for generator in self._generators:
                graph.register_generator_state(generator)
            capturing = torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
            with _collector_paused(), capturing, branching_from(self._stream):
                result = call()
            # Beginning a capture resets the generators' offsets on its stream, and a replay sets them on this one.
            torch.cuda.current_stream().wait_stream(self._stream)
        graph.replay()
        return result, graph.replay


class Graphed(Generic[Result]):
    """Calls `step`, and replays it instead once the same kind of call has come a few times.

    Calls are of one kind if their tensors have the same shapes and dtypes and their other arguments are equal. So a
    rare call, such as a last short batch, simply runs eagerly. So does a step that waits for the device.

    The step must keep its state in tensors that it updates in place. Its result lasts until the next call.
    """

    def __init__(self, step: Callable[..., Result], recorder: Recorder) -> None:
        self._step, self._recorder = step, recorder
        self.forget()

    def forget(self) -> None:
        """Drop the graphs, because tensors that they use have moved."""
        self._rehearsals: Counter[Hashable] = Counter()
        self._capturable: dict[Hashable, bool] = {}
        self._graphs: dict[Hashable, tuple[list[Any], Result, Callable[[], None]]] = {}

    def __call__(self, *args: Any) -> Result:
        kind = tuple((arg.shape, arg.dtype) if isinstance(arg, Tensor) else arg for arg in args)
        if kind in self._graphs:
            inputs, result, replay = self._graphs[kind]
            for static, arg in zip(inputs, args, strict=True):
                if isinstance(static, Tensor):
                    static.copy_(arg)
            replay()
        elif self._rehearsals[kind] < REHEARSALS:
            result, self._capturable[kind] = self._recorder.rehearse(lambda: self._step(*args))
            self._rehearsals[kind] += 1
        elif self._capturable[kind]:
            inputs = [arg.clone() if isinstance(arg, Tensor) else arg for arg in args]
            result, replay = self._recorder.capture(lambda: self._step(*inputs))
            self._graphs[kind] = inputs, result, replay
        else:
            result = self._step(*args)
        return result
