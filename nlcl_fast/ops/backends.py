"""Which backends can run here, and why."""

import os
import shutil
from functools import cache
from importlib import import_module
from typing import Literal, NamedTuple

import torch

Backend = Literal["auto", "reference", "triton", "cpp"]


class Status(NamedTuple):
    device_type: str | None
    """The kind of device whose tensors the backend takes, or None if it cannot run."""
    reason: str


@cache
def _cpp_status() -> Status:
    try:
        native = import_module("nlcl_fast._native")
    except ModuleNotFoundError:
        return Status(None, "the extension was not built; reinstall with a C++17 compiler on the PATH")
    except ImportError as error:
        return Status(None, f"the extension does not load: {error}")
    return Status("cpu", f"{native.supported_isas()[-1]} kernels")


@cache
def _triton_status() -> Status:
    try:
        triton = import_module("triton")
    except ImportError:
        return Status(None, "Triton is not installed")
    if triton.knobs.runtime.interpret:
        return Status("cpu", f"Triton {triton.__version__} in its interpreter, since TRITON_INTERPRET is set")
    if not torch.cuda.is_available():
        return Status(None, "PyTorch finds no CUDA device")
    if torch.cuda.get_device_capability() < (8, 0):
        return Status(None, "Triton needs compute capability 8.0 or later")
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        return Status(None, "Triton needs a C compiler to build its launchers")
    return Status("cuda", f"Triton {triton.__version__} on {torch.cuda.get_device_name()}")


_PROBES = {"cpp": _cpp_status, "triton": _triton_status}
_NATIVE_TO = {"cpu": "cpp", "cuda": "triton"}


def backend_status() -> dict[str, Status]:
    """The state of each kernel backend. The reference runs everywhere."""
    return {name: probe() for name, probe in _PROBES.items()}


def resolve(backend: str, device_type: str, obstacle: str | None = None) -> str:
    """Name the backend that will run. `obstacle` says why these particular arguments suit no kernel."""
    if backend == "auto":
        native = _NATIVE_TO.get(device_type)
        return native if native and not obstacle and _PROBES[native]().device_type == device_type else "reference"
    if backend == "reference":
        return backend
    if backend not in _PROBES:
        raise ValueError(f"unknown backend {backend!r}; choose auto, reference, triton or cpp")
    status = _PROBES[backend]()
    if status.device_type is None:
        raise RuntimeError(f"the {backend} backend is not available: {status.reason}")
    if status.device_type != device_type:
        raise ValueError(f"the {backend} backend takes tensors on {status.device_type}, not on {device_type}")
    if obstacle:
        raise ValueError(f"the {backend} backend cannot take {obstacle}")
    return backend


# What `torch.compiler.assume_constant_result` does, without the second that it takes to import the compiler.
resolve._dynamo_marked_constant = True  # type: ignore[attr-defined]
