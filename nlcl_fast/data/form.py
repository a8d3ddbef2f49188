"""The one shape and dtype in which a learner keeps its samples, and how any batch is brought to it."""

import os
from collections.abc import Sequence
from statistics import median_high
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel
from torch import Tensor

from nlcl_fast.data.pictures import fit, pixels
from nlcl_fast.errors import InputError
from nlcl_fast.ops.checks import MAX_CHANNELS, MAX_SIDE
from nlcl_fast.ops.tensors import channels_second

MAX_FEATURES = 100_000
LARGEST_VALUE = 1e15
"""Beyond this, a square overflows float32."""

Batch = Tensor | list[Image.Image] | list[Tensor]
"""Vectors `[samples, features]`, pictures `[samples, channels, height, width]`, or a list of pictures of any sizes."""


def as_batch(x: Any) -> Batch:
    """From tensors, arrays, data frames, PIL pictures, or a list of single samples."""
    if isinstance(x, Image.Image):
        return [x]
    if isinstance(x, list | tuple) and x:
        if all(isinstance(sample, Image.Image) for sample in x):
            return list(x)
        if any(isinstance(sample, str | os.PathLike) for sample in x):
            raise InputError("samples must be numbers or pictures, not text; for files, use learn_from")
        if all(getattr(sample, "ndim", 0) > 0 for sample in x):
            singles = [_as_tensor(sample[None]) for sample in x]
            if len({(single.shape, single.dtype) for single in singles}) == 1:
                return torch.cat(singles)
            return singles
    return _as_tensor(x)


def _as_tensor(x: Any) -> Tensor:
    if isinstance(x, Tensor):
        tensor = x.detach().to_dense()
    else:
        try:
            array = np.asarray(x)
            # Copied only if PyTorch cannot view it: read-only, reversed or in another byte order.
            dtype = array.dtype.newbyteorder("=") if array.dtype.kind in "biuf" else np.dtype(np.float32)
            if array.dtype.kind not in "biufO":
                raise TypeError(f"its dtype is {array.dtype}")
            tensor = torch.from_numpy(np.require(array, dtype, ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise InputError(f"samples must be numbers in one dense array, or pictures: {error}") from None
    if tensor.dim() == 2 or (tensor.dim() == 1 and not len(tensor)):
        return tensor
    if tensor.dim() == 3:
        return tensor[:, None]
    if tensor.dim() == 4:
        first, last = tensor.shape[1] <= MAX_CHANNELS, tensor.shape[3] <= MAX_CHANNELS
        if first or last:
            # Where either axis could be the channels, each library's own convention decides.
            return tensor if first and (isinstance(x, Tensor) or not last) else channels_second(tensor)
    raise InputError(
        f"samples must be a batch of vectors [samples, features], or of pictures with up to {MAX_CHANNELS} channels "
        f"first or last, not of shape {list(tensor.shape)}"
    )


def _within(values: Tensor, lowest: float, highest: float) -> bool:
    # On a reading thread, PyTorch would start a second team of threads, which then spin against the learner's.
    plain = values.numpy() if values.is_cpu and values.dtype is not torch.bfloat16 else values
    return lowest <= plain.min().item() and plain.max().item() <= highest


def unusable(samples: Tensor) -> list[int]:
    """The positions of the samples that hold NaN, infinity or an absurdly large number."""
    if not samples.is_floating_point() or not len(samples) or _within(samples, -LARGEST_VALUE, LARGEST_VALUE):
        return []
    return (~(samples.double().abs() <= LARGEST_VALUE)).flatten(1).any(1).nonzero()[:, 0].tolist()


class Form(BaseModel, frozen=True):
    shape: tuple[int, ...]
    """`(features,)`, or `(channels, height, width)`."""
    dtype: Literal["uint8", "float32"]
    unit_range: bool = True
    """Whether float32 pictures run from 0 to 1, so that uint8 ones can join them."""
    resizes: bool = False
    """Whether arrays of another size are resized, as PIL pictures and files always are."""
    crop: float = 1.0
    """The share of each side that is kept after resizing."""
    bicubic: bool = False
    columns: tuple[str, ...] | None = None
    """The features' names, if they came from a table."""

    @property
    def is_pictures(self) -> bool:
        return len(self.shape) == 3

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    def conform(self, batch: Batch) -> Tensor:
        """`[samples, *shape]` in this dtype. It may share memory with `batch`."""
        if not len(batch):
            return torch.empty(0, *self.shape, dtype=self.torch_dtype)
        if isinstance(batch, Tensor):
            return self._conformed(batch, self.resizes)
        return torch.cat([self.conform_picture(picture) for picture in batch])

    def conform_picture(self, picture: Image.Image | Tensor) -> Tensor:
        """A batch of one."""
        if not self.is_pictures:
            raise InputError(f"this learner takes vectors of {self.shape[0]} features, not pictures or ragged rows")
        if isinstance(picture, Tensor):
            return self._conformed(picture, True)
        return self._fitted(torch.from_numpy(pixels(picture, self.shape[0])))

    def _conformed(self, samples: Tensor, resizes: bool) -> Tensor:
        if resizes and self.is_pictures and samples.dim() == 4:
            fits = samples.shape[1] in (1, self.shape[0])
        else:
            fits = samples.shape[1:] == self.shape
        if not fits or 0 in samples.shape:
            kind = "pictures of channels × height × width" if self.is_pictures else "vectors of width"
            found, wanted = (" × ".join(map(str, shape)) for shape in (samples.shape[1:], self.shape))
            raise InputError(f"this learner takes a batch of {kind} {wanted}, but these samples are {found}")
        if samples.is_complex():
            raise InputError("samples must be real numbers")
        if bad := unusable(samples):
            raise InputError(f"sample {bad[0]} holds NaN, infinity or a number beyond {LARGEST_VALUE:.0e}")
        if not self.is_pictures:
            return samples.float()
        return (self._fitted(samples) if resizes else self._in_dtype(samples)).expand(-1, *self.shape)

    def _fitted(self, pictures: Tensor) -> Tensor:
        return fit(self._in_dtype(pictures), self.shape[1:], self.crop, self.bicubic)

    def _in_dtype(self, pictures: Tensor) -> Tensor:
        if pictures.dtype is self.torch_dtype:
            return pictures
        if pictures.is_floating_point():
            if self.dtype == "float32":
                return pictures.float()
            if not _within(pictures, 0, 1):
                raise InputError("this learner prepares its own pictures: give uint8, or floating point from 0 to 1")
            return pictures.float().mul(255).round().byte()
        if pictures.dtype is torch.bool:
            pictures = pictures.byte() * 255
        if pictures.dtype is not torch.uint8 and not _within(pictures.long(), 0, 255):
            raise InputError(f"pictures of {pictures.dtype} must run from 0 to 255; convert others to floating point")
        if self.dtype == "uint8":
            return pictures.byte()
        if not self.unit_range:
            raise InputError("this learner's first pictures were already normalised, so give these in the same way")
        return pictures / 255


def check_feature_count(count: int) -> None:
    if not 0 < count <= MAX_FEATURES:
        raise InputError(f"vectors must have 1 to {MAX_FEATURES:,} features, not {count:,}")


def form_of(examples: Batch, size: Sequence[int] | None, largest_side: int, channels: int = 3) -> Form:
    """The form that suits some samples. Arrays keep theirs, and other pictures get at most `largest_side`."""
    first = examples if isinstance(examples, Tensor) else examples[0]
    if isinstance(first, Tensor) and first.dim() == 2:
        check_feature_count(first.shape[1])
        return Form(shape=(first.shape[1],), dtype="float32")

    if isinstance(examples, Tensor):
        sides = size or examples.shape[2:]
    else:
        sizes = [p.shape[2:] if isinstance(p, Tensor) else pixels(p, 1).shape[2:] for p in examples]
        sides = size or _common_size(sizes, largest_side)
    if not all(0 < side <= MAX_SIDE for side in sides):
        raise InputError(f"pictures are learned at 1 to {MAX_SIDE:,} pixels a side, not {list(sides)}; give a size")
    floating = isinstance(first, Tensor) and first.is_floating_point()
    return Form(
        shape=(first.shape[1] if isinstance(first, Tensor) else channels, *sides),
        dtype="float32" if floating else "uint8",
        unit_range=not floating or _within(torch.as_tensor(first), 0, 1),
        resizes=size is not None or not isinstance(examples, Tensor),
    )


def _common_size(sizes: Sequence[Sequence[int]], largest_side: int) -> tuple[int, ...]:
    """Pictures that all have one size keep its proportions. Others become square."""
    shrink = min(largest_side / max(sizes[0]), 1)
    if len({tuple(size) for size in sizes}) == 1:
        return tuple(max(round(side * shrink), 1) for side in sizes[0])
    return (min(median_high(map(min, sizes)), largest_side),) * 2
