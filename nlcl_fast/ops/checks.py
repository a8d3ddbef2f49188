"""Argument checks. None of them waits for a device."""

from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from nlcl_fast.ops.tensors import PADDING, on_host

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
MAX_CHANNELS = 4
MAX_SIDE = 4096
MAX_WIDTH = 16_384
FEW = 128
"""Up to this many values, Python checks them faster than a library does."""


def check(name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...], *shape: int | str) -> None:
    """Require one of `dtypes` and a shape, in which a string names a size that may be anything."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must have dtype {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    actual = tensor.shape
    if len(actual) == len(shape):
        for size, wanted in zip(actual, shape, strict=True):
            if not isinstance(wanted, str) and size != wanted:
                break
        else:
            return
    raise ValueError(f"{name} must have shape [{', '.join(map(str, shape))}], not {list(actual)}")


def check_logits(logits: Tensor, *leading: int | str) -> None:
    check("logits", logits, FLOATS, *leading, "classes")
    if logits.shape[-1] == 0:
        raise ValueError("logits must have at least one class")


def check_features(name: str, features: Tensor, rows: int | str = "rows", width: int | str = "width") -> None:
    check(name, features, FLOATS, rows, width)
    if not 0 < features.shape[1] <= MAX_WIDTH:
        raise ValueError(f"{name} must be 1 to {MAX_WIDTH:,} wide, not {features.shape[1]:,}")


def check_updatable(name: str, state: Tensor) -> None:
    if not state.is_contiguous():
        raise ValueError(f"{name} must be contiguous, since it is updated in place")


def check_share(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")


def check_pictures(pictures: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    check("pictures", pictures, dtypes, "pictures", "channels", "height", "width")
    _, channels, height, width = pictures.shape
    if not (0 < channels <= MAX_CHANNELS and 0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise ValueError(
            f"pictures must be channels × height × width, with 1 to {MAX_CHANNELS} channels "
            f"and 1 to {MAX_SIDE} pixels a side, not {channels} × {height} × {width}"
        )


def check_range(name: str, values: Tensor, limit: int, padded: bool = False) -> None:
    """Require values in [0, limit), if they are on the host. With `padded`, some may be PADDING."""
    if not on_host(values):
        return
    if values.shape[0] <= FEW:
        bounds = [value for value in values.tolist() if value != PADDING] if padded else values.tolist()
    else:
        bounds = [bound.item() for bound in (values.where(values != PADDING, 0) if padded else values).aminmax()]
    if bounds and not 0 <= (lowest := min(bounds)) <= max(bounds) < limit:
        raise ValueError(
            f"{name} must lie between 0 and {limit - 1}, but found {lowest if lowest < 0 else max(bounds)}"
        )


def check_distinct(name: str, index: Tensor) -> None:
    """Require that only PADDING repeats, if the index is on the host."""
    if not on_host(index):
        return
    if index.shape[0] <= FEW:
        real = [value for value in index.tolist() if value != PADDING]
        repeats = len(set(real)) < len(real)
    else:
        ordered = np.sort(index.numpy())
        repeats = bool(((ordered[1:] == ordered[:-1]) & (ordered[1:] != PADDING)).any())
    if repeats:
        raise ValueError(f"{name} must not name a sample twice")


def checked_indices(name: str, values: Tensor, count: int | str, limit: int, *, padded: bool = False) -> Tensor:
    """Labels or indices into `limit` things, as int64. With `padded`, some may be PADDING."""
    check(name, values, INTEGERS, count)
    values = values.long()
    check_range(name, values, limit, padded)
    return values


def check_count(name: str, value: int, least: int = 0) -> None:
    if not isinstance(value, (int, Integral)) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def checked_sources(pictures: Tensor, index: Tensor | None, rows: int, instructions: str) -> Tensor | None:
    """The index of the picture that each of `rows` rows reads, or None if each reads its own."""
    count = pictures.shape[0]
    if index is not None and (count or not rows):
        return checked_indices("index", index, rows, count)
    if rows != count:
        raise ValueError(f"there are {rows} {instructions} for {count} pictures")
    return None
