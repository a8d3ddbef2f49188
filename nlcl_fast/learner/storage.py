"""The stored format: one safetensors file, whose metadata holds a JSON header. docs/format.md describes it."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from nlcl_fast import __version__
from nlcl_fast.errors import InputError
from nlcl_fast.files import replacing

FILE_NAME = "learner.safetensors"
FORMAT, VERSION = "nlcl_fast.learner", 1


def located(path: str | os.PathLike[str]) -> Path:
    """A run's folder stands for the file in it."""
    return Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    checksum = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(
            f"{name} {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}".encode(), checksum
        )
        checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def _is_ours(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("format") == FORMAT
    except SafetensorError:
        return False


def write(path: Path, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    if path.exists() and path.stat().st_size and not _is_ours(path):
        raise InputError(f"{path} exists and is not a stored learner; remove it, or choose another path")
    plain: dict[str, Tensor] = {}
    addresses = set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that overlap, as tied weights do.
        plain[name] = tensor.clone() if tensor.untyped_storage().data_ptr() in addresses else tensor
        addresses.add(tensor.untyped_storage().data_ptr())
    text = json.dumps(header)
    metadata = {"format": FORMAT, "version": str(VERSION), "written_by": __version__, "header": text}
    with replacing(path) as unfinished:
        try:
            save_file(plain, unfinished, metadata | {"checksum": _checksum(text, plain)})
        except SafetensorError as error:
            raise OSError(str(error).rpartition("I/O error: ")[2]) from None


def read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise InputError(f"there is no stored learner at {path}")
    # safetensors opens the file twice, and a run that is saving may replace it in between.
    while True:
        version = _identity(path)
        try:
            return _read_once(path)
        except (InputError, RuntimeError):
            if _identity(path) == version:
                raise


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def _read_once(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError(f"{path} is damaged, or is not a stored learner")
            if metadata.get("version") != str(VERSION):
                raise InputError(
                    f"{path} has format version {metadata.get('version')}, from nlcl_fast "
                    f"{metadata.get('written_by')}; this release reads version {VERSION}, so install a newer one"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a stored learner: {error}") from None
    if metadata.get("checksum") != _checksum(metadata.get("header", ""), tensors):
        raise InputError(f"{path} is damaged: its contents do not match their checksum")
    return json.loads(metadata["header"]), tensors
