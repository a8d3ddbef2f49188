from collections.abc import Sequence

import torch
from torch import Tensor

from nlcl_fast.ops.augment import reference
from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import FLOATS, MAX_SIDE, check, check_pictures, check_range, checked_sources
from nlcl_fast.ops.dispatch import Op

PerChannel = float | Sequence[float]


def _allocate(
    pictures: Tensor,
    _index: Tensor | None,
    _plans: Tensor,
    _mix: Tensor | None,
    rows: int,
    height: int,
    width: int,
    _scale: list[float],
    _shift: list[float],
    channels_last: bool,
    dtype: torch.dtype,
) -> Tensor:
    channels = pictures.shape[1]
    return pictures.new_empty(
        (rows, height, width, channels) if channels_last else (rows, channels, height, width), dtype=dtype
    )


_op = Op(
    __name__,
    reference.augment,
    "Tensor pictures, Tensor? index, Tensor plans, Tensor? mix, SymInt rows, SymInt height, SymInt width, "
    "float[] scale, float[] shift, bool channels_last, ScalarType dtype",
    _allocate,
)


def augment(
    pictures: Tensor,
    plans: Tensor,
    *,
    index: Tensor | None = None,
    mix: Tensor | None = None,
    size: tuple[int, int] | None = None,
    mean: PerChannel = 0.0,
    std: PerChannel = 1.0,
    dtype: torch.dtype | None = None,
    channels_last: bool = True,
    backend: Backend = "auto",
) -> Tensor:
    """Gather, warp, recolour, mix and normalise pictures into a network's input, in one launch.

    Sampling is bilinear, with reflected borders. uint8 is read as 0 to 1, and is clipped to that after recolouring.

    Args:
        pictures: `[pictures, channels, height, width]`, uint8 or floating point.
        plans: `[rows, 9]`, from `Jitter.draw` or `still_plans`: each row's geometry and colour.
        index: `[rows]`: the picture that each row reads. By default, its own.
        mix: `[rows, 6]`, from `draw_cutmix` or `mixup`: how each row is blended with another finished row.
        size: The result's height and width. By default, the pictures'.
        mean: Subtracted at the end; one number, or one for each channel.
        std: Divides the result, likewise.
        dtype: The result's. By default that of floating-point pictures, or else float32.
        channels_last: Whether the result has that memory format.

    Returns:
        `[rows, channels, height, width]`.
    """
    _check_inputs(pictures, plans)
    rows = plans.shape[0]
    index = checked_sources(pictures, index, rows, "plans")
    if mix is not None:
        check("mix", mix, (torch.float32,), rows, 6)
        check_range("mixing partners", mix[:, 0], rows)
    return _render(pictures, index, plans, mix, rows, size, mean, std, dtype, channels_last, backend)


def views(
    pictures: Tensor,
    plans: Tensor,
    *,
    size: tuple[int, int] | None = None,
    mean: PerChannel = 0.0,
    std: PerChannel = 1.0,
    dtype: torch.dtype | None = None,
    channels_last: bool = True,
    backend: Backend = "auto",
) -> Tensor:
    """Every picture under every plan, in one launch: `[plans, pictures, channels, height, width]`.

    The arguments are those of `augment`.
    """
    _check_inputs(pictures, plans)
    shape = plans.shape[0], pictures.shape[0]
    rendered = _render(pictures, None, plans, None, shape[0] * shape[1], size, mean, std, dtype, channels_last, backend)
    return rendered.unflatten(0, shape)


def _check_inputs(pictures: Tensor, plans: Tensor) -> None:
    check_pictures(pictures, (torch.uint8, *FLOATS))
    check("plans", plans, (torch.float32,), "plans", 9)


def _per_channel(name: str, values: PerChannel, channels: int) -> Sequence[float]:
    if isinstance(values, int | float):
        return [values] * channels
    if len(values) != channels:
        raise ValueError(f"{name} has {len(values)} values, but the pictures have {channels} channels")
    return values


def _render(
    pictures: Tensor,
    index: Tensor | None,
    plans: Tensor,
    mix: Tensor | None,
    rows: int,
    size: tuple[int, int] | None,
    mean: PerChannel,
    std: PerChannel,
    dtype: torch.dtype | None,
    channels_last: bool,
    backend: Backend,
) -> Tensor:
    channels = pictures.shape[1]
    height, width = size or pictures.shape[2:]
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise ValueError(f"size must be 1 to {MAX_SIDE} pixels a side, not {height} × {width}")
    from_bytes = pictures.dtype is torch.uint8
    dtype = dtype or (torch.float32 if from_bytes else pictures.dtype)
    if dtype not in FLOATS:
        raise TypeError(f"dtype must be a floating-point type, not {dtype}")
    if dtype is torch.float64:
        plans = plans.double()  # Only the reference computes in float64.

    means, stds = _per_channel("mean", mean, channels), _per_channel("std", std, channels)
    if min(stds) <= 0:
        raise ValueError(f"std must be positive, not {std}")
    scale = [1 / (spread * (255 if from_bytes else 1)) for spread in stds]
    shift = [-centre / spread for centre, spread in zip(means, stds, strict=True)]
    out = _op(pictures, index, plans, mix, rows, height, width, scale, shift, channels_last, dtype, backend=backend)
    return out.permute(0, 3, 1, 2) if channels_last else out
