"""The device and precision that a learner runs on, so that methods need not know either."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, Literal
from weakref import WeakSet

import torch
from torch import Tensor, nn

from nlcl_fast.branches import branch, can_branch, together
from nlcl_fast.engine.convolutions import WeightsAside
from nlcl_fast.engine.graph import CudaRecorder, Graphed, Recorder, Result
from nlcl_fast.engine.modes import evaluating
from nlcl_fast.engine.optimisers import Optimiser
from nlcl_fast.engine.padding import RealRowStatistics
from nlcl_fast.engine.winograd import quicker_convolutions
from nlcl_fast.errors import InputError
from nlcl_fast.ops import PADDING

Precision = Literal["auto", "bfloat16", "float32"]


def _find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    known = ["cpu", *[f"cuda:{index}" for index in range(torch.cuda.device_count())]]
    full_name = "cuda:0" if name == "cuda" else name
    if full_name not in known:
        raise InputError(f"there is no device {name!r} here; choose from auto, {', '.join(known)}")
    return torch.device(full_name)


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Engine:
    """Owns a learner's device, precision and random numbers.

    A `foreign` module keeps its layout and casts its own weights: it may call view(), or change them as it runs.
    """

    def __init__(
        self, device: str = "auto", precision: Precision = "auto", seed: int = 0, foreign: bool = False
    ) -> None:
        self.device = _find_device(device)
        half = _has_fast_bfloat16(self.device) if precision == "auto" else precision == "bfloat16"
        self.dtype = torch.bfloat16 if half else torch.float32
        self.seed, self._foreign, self.channels_last = seed, foreign, not foreign
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.recorder: Recorder | None = CudaRecorder(self.device, self.generator) if self._on_gpu else None
        self._graphed: WeakSet[Graphed[Any]] = WeakSet()

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def _on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def place(self, model: nn.Module) -> nn.Module:
        layout = torch.channels_last if self.channels_last else torch.preserve_format
        return model.to(self.device, memory_format=layout)  # type: ignore[call-overload]

    def send(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the device, without waiting for the work that is queued there."""
        if self._on_gpu and tensor.is_cpu:
            return tensor.contiguous().pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def random_state(self) -> dict[str, Tensor]:
        return {f"random.{self.device.type}": self.generator.get_state()}

    def restore_random_state(self, state: Mapping[str, Tensor]) -> None:
        """The state of another kind of device cannot be continued, so it only seeds this one."""
        ((name, stored),) = [(name, tensor) for name, tensor in state.items() if name.startswith("random.")]
        if name in self.random_state():
            self.generator.set_state(stored.clone())
        else:
            self.generator.manual_seed(zlib.crc32(stored.numpy().data))

    @contextmanager
    def seeding_globals(self, position: int) -> Iterator[None]:
        """Have PyTorch's own generator follow the seed and `position`, and afterwards go on as if nothing had been."""
        default = torch.cuda.default_generators[self.device.index] if self._on_gpu else torch.default_generator
        before = default.get_state()
        default.manual_seed(zlib.crc32(f"{self.seed} {position}".encode()))
        try:
            yield
        finally:
            default.set_state(before)

    def wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize(self.device)

    def graphed(self, step: Callable[..., Result]) -> Callable[..., Result]:
        """`step`, as one CUDA graph where there is a GPU. See `Graphed` for what it must promise."""
        if self.recorder is None:
            return step
        self._graphed.add(graphed := Graphed(step, self.recorder))
        return graphed

    def forget_graphs(self) -> None:
        for step in self._graphed:
            step.forget()

    def pad(self, size: int, *indices: Tensor) -> tuple[*tuple[Tensor, ...], bool]:
        """Where graphs need fixed shapes, fill each index to `size` with PADDING. Also say whether any was short."""
        if self.recorder is None or all(len(index) == size for index in indices):
            return *indices, False
        return *[nn.functional.pad(index, (0, size - len(index)), value=PADDING) for index in indices], True

    def forward(self, model: nn.Module, inputs: Tensor, real: Tensor | None = None) -> Any:
        """The model's output. Rows that are not `real` stay out of BatchNorm's statistics."""
        # A graph must cast the weights afresh on every replay, so the casts are not cached.
        autocast = torch.autocast(self.device.type, torch.bfloat16, self.dtype is torch.bfloat16, cache_enabled=False)
        # One sample has no batch statistics, so it uses the running ones.
        mode = evaluating(model) if inputs.shape[0] <= 1 else nullcontext() if real is None else RealRowStatistics(real)
        aside = WeightsAside(branch()) if can_branch() and not self._foreign else nullcontext()
        with autocast, mode, aside, quicker_convolutions(model, inputs):
            return model(inputs)

    def infer(self, model: nn.Module, inputs: Tensor) -> Any:
        """The model's output in evaluation mode, without gradients."""
        with torch.no_grad(), evaluating(model):
            return self.forward(model, inputs)

    def in_parts(self, samples: Tensor) -> tuple[Tensor, ...]:
        """For inference: parts that fill a GPU, or whose activations a CPU can keep in its cache."""
        values = 4_000_000 if self._on_gpu else 400_000
        return samples.split(min(max(values // samples.shape[1:].numel(), 16), 1024))

    @staticmethod
    def descend(loss: Tensor, *optimisers: Optimiser, adjust: Callable[[], object] = lambda: None) -> None:
        """Take one step down `loss`, after `adjust` has had the gradients. None outlives it, so graphs share memory."""
        loss.backward()
        adjust()
        together(*[optimiser.step for optimiser in reversed(optimisers)])
        for optimiser in optimisers:
            optimiser.zero_grad()
