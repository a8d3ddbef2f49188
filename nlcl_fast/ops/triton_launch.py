"""Launches Triton kernels, and shares rows out among their programs."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch

_TILE_ELEMENTS, _ELEMENTS_A_WARP, _LONGEST_TILE = 4096, 512, 2**14
PROGRAMS_TO_FILL_A_GPU = 256


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """Run on the first argument's device, whichever one is current."""
    if all(grid):
        with torch.cuda.device_of(args[0]):
            kernel[grid](*args, **options)


def launch_early(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """From Hopper on, start the kernel while the one before it is ending. It must call `await_inputs` first."""
    launch(kernel, grid, *args, launch_pdl=_can_launch_early(args[0].get_device()), **options)


@cache
def _can_launch_early(device: int) -> bool:
    return device >= 0 and torch.cuda.get_device_capability(device) >= (9, 0)


def next_power_of_2(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


class Tiling(NamedTuple):
    rows: int
    block: int
    warps: int


@lru_cache(1024)
def tile_rows(rows: int, classes: int, depth: int = 1, whole: bool = False) -> Tiling:
    """For a kernel that loads `depth` tiles at once for each row. With `whole`, a row is one tile if that can fit."""
    # Warps that share a row wait for each other at every sum, so only long rows get several.
    block, together = min(next_power_of_2(classes), (1 if classes <= 1024 else 4) * _ELEMENTS_A_WARP), 1
    if whole and block < classes <= _LONGEST_TILE:
        return Tiling(1, next_power_of_2(classes), next_power_of_2(classes) // (2 * _ELEMENTS_A_WARP))
    if (size := block * depth) < _ELEMENTS_A_WARP:
        together = next_power_of_2(min(_TILE_ELEMENTS // size, max(rows // PROGRAMS_TO_FILL_A_GPU, 128 // size)))
    return Tiling(together, block, min(max(together * size // _ELEMENTS_A_WARP, 1), 8))


def launch_rows(kernel: Any, rows: int, classes: int, *args: Any, tiling: Tiling | None = None) -> None:
    """Launch a row-wise kernel, which takes `rows, classes, ROWS, BLOCK` last."""
    together, block, warps = tiling or tile_rows(rows, classes)
    launch(kernel, (-(-rows // together),), *args, rows, classes, together, block, num_warps=warps)
