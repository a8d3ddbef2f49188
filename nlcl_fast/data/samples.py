"""Where a source's samples lie: in an array, in a scratch file, or in picture files. All are read a block at a time."""

import os
import tempfile
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlcl_fast.data.form import LARGEST_VALUE, Batch, Form, as_batch, unusable
from nlcl_fast.data.pictures import open_picture
from nlcl_fast.errors import InputError
from nlcl_fast.ops.checks import MAX_SIDE

Rows = NDArray[np.int64]
Faults = dict[int, str]
"""Why each unusable sample is so, by its position in the block."""

_BLOCK_BYTES = 1 << 24
_BLOCK_ROWS, _BLOCK_VECTORS = 1024, 8192


class Samples(ABC):
    columns: tuple[str, ...] | None = None
    """The features' names, in a table."""
    repairable: ClassVar[bool] = False
    """Whether `digest` can excuse a sample."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def items(self, rows: Rows) -> list[str]:
        """What users call these samples."""

    @abstractmethod
    def examples(self, rows: Rows) -> Batch:
        """Some of these samples as they are, from which to choose a form."""

    @abstractmethod
    def read(self, rows: Rows, form: Form) -> tuple[Tensor, Faults]:
        """A faulty sample's place holds zeros."""

    @abstractmethod
    def digest(self, excused: int | None = None) -> int:
        """A checksum of the contents. A file that is `excused` may be repaired without changing it."""

    def read_ahead(self, rows: Rows, form: Form) -> Iterator[tuple[Rows, Tensor, Faults]]:
        """Each block in turn, while the next is being read."""
        most = _BLOCK_ROWS if form.is_pictures else _BLOCK_VECTORS
        size = int(np.clip(_BLOCK_BYTES // (np.prod(form.shape) * form.torch_dtype.itemsize), 16, most))
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self.read, rows[:size], form) if len(rows) else None
            for start in range(0, len(rows), size):
                assert coming is not None
                samples, faults = coming.result()
                if len(following := rows[start + size : start + 2 * size]):
                    coming = reader.submit(self.read, following, form)
                yield rows[start : start + size], samples, faults


class ArraySamples(Samples):
    def __init__(self, array: NDArray[Any], origin: str, names: Sequence[str] | None = None) -> None:
        self._array, self._origin, self._names = array, origin, names
        self._causes: Faults = {}

    def __len__(self) -> int:
        return len(self._array)

    def _take(self, rows: Rows | slice) -> NDArray[Any]:
        return self._array[rows]

    def items(self, rows: Rows) -> list[str]:
        return [self._names[row] if self._names else str(row) for row in rows.tolist()]

    def examples(self, rows: Rows) -> Tensor:
        batch = as_batch(self._take(rows))
        assert isinstance(batch, Tensor)
        return batch

    def read(self, rows: Rows, form: Form) -> tuple[Tensor, Faults]:
        try:
            samples = self.examples(rows)
            if bad := unusable(samples):
                samples[bad] = 0
            cause = f"it holds NaN, infinity or a number beyond {LARGEST_VALUE:.0e}"
            return form.conform(samples), {
                at: self._causes.get(rows[at], f"{self._origin}, sample {rows[at]}: {cause}") for at in bad
            }
        except InputError as error:
            raise InputError(f"{self._origin}: {error}") from None

    def digest(self, excused: int | None = None) -> int:
        return self._checksum

    @cached_property
    def _checksum(self) -> int:
        checksum, step = 0, max(_BLOCK_BYTES // max(self._take(slice(1)).nbytes, 1), 1)
        for start in range(0, len(self), step):
            checksum = zlib.crc32(np.ascontiguousarray(self._take(slice(start, start + step))).data, checksum)
        return checksum


class Scratch:
    """A file without a name, so that nothing is left behind however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def mapped(self, dtype: np.dtype[Any], shape: tuple[int, ...], order: Literal["C", "F"]) -> NDArray[Any]:
        self.file.flush()
        return np.memmap(self.file, dtype, "r", shape=shape, order=order)


class SpooledSamples(ArraySamples):
    """An array in a scratch file. It is mapped afresh for each block, so that the pages read do not pile up."""

    def __init__(
        self,
        scratch: Scratch,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        origin: str,
        *,
        order: Literal["C", "F"] = "C",
        names: Sequence[str] | None = None,
        causes: Faults | None = None,
        columns: tuple[str, ...] | None = None,
    ) -> None:
        self._map = lambda: scratch.mapped(dtype, shape, order)
        super().__init__(self._map(), origin, names)
        self.columns, self._causes = columns, causes or {}

    def _take(self, rows: Rows | slice) -> NDArray[Any]:
        taken = self._map()[rows]
        return np.array(taken) if isinstance(rows, slice) else np.asarray(taken)  # Only an index makes a copy.

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot open the file, so it gets the array."""
        state = {"columns": self.columns, "_causes": self._causes}
        return ArraySamples, (np.asarray(self._map()), self._origin, self._names), state


class FileSamples(Samples):
    """Picture files, named relative to a folder. If a file lists them, `places` are its name and their lines."""

    repairable = True

    def __init__(self, folder: Path, names: Sequence[str], places: tuple[str, Sequence[int]] | None = None) -> None:
        self.folder, self.names, self._places = folder, names, places

    def __len__(self) -> int:
        return len(self.names)

    def _path(self, row: int) -> Path:
        return self.folder / self.names[row]

    def _fault(self, row: int, cause: object) -> str:
        place = f"{self._places[0]} {self._places[1][row]}: " if self._places else ""
        return f"{place}{self._path(row)}: {cause}"

    def items(self, rows: Rows) -> list[str]:
        return [self.names[row] for row in rows.tolist()]

    def examples(self, rows: Rows) -> Batch:
        pictures, faults = [], []
        for row in rows.tolist():
            try:
                picture = open_picture(self._path(row), MAX_SIDE // 8)
                picture.thumbnail((MAX_SIDE // 4,) * 2)
                Form(shape=(1, 1, 1), dtype="uint8").conform_picture(picture)
                pictures.append(picture)
            except InputError as error:
                faults.append(self._fault(row, error))
        if not pictures:
            raise InputError(faults[0])
        return pictures

    def read(self, rows: Rows, form: Form) -> tuple[Tensor, Faults]:
        if not form.is_pictures:
            raise InputError(f"this learner takes vectors of {form.shape[0]} features, but {self.folder} has pictures")
        least_side = int(max(form.shape[1:]) / form.crop)
        # NumPy puts the channels first in a third of the time that PyTorch takes.
        block: NDArray[Any] = np.zeros((len(rows), *form.shape), form.dtype)

        def decode(position: int) -> str | None:
            try:
                block[position] = form.conform_picture(open_picture(self._path(rows[position]), least_side)).numpy()
            except InputError as error:
                return self._fault(rows[position], error)
            return None

        def decode_share(positions: Rows) -> Faults:
            return {position: fault for position in positions.tolist() if (fault := decode(position))}

        threads = torch.get_num_threads()
        with ThreadPoolExecutor(threads) as pool:
            shares = pool.map(decode_share, np.array_split(np.arange(len(rows)), 8 * threads))
            return torch.from_numpy(block), {position: fault for share in shares for position, fault in share.items()}

    def digest(self, excused: int | None = None) -> int:
        return int(self._checksums.sum()) - (0 if excused is None else int(self._checksums[excused]))

    @cached_property
    def _checksums(self) -> NDArray[np.int64]:
        return np.fromiter(map(self._checksum, self.names), np.int64, len(self))

    def _checksum(self, name: str) -> int:
        """Of the name, the size and the last kilobyte, which in a compressed picture follows from all before it."""
        try:
            with open(f"{self.folder / name}", "rb", buffering=0) as file:  # noqa: PTH123
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - 1024, 0))
                return zlib.crc32(file.read() + os.fsencode(name), size % 2**32)
        except (OSError, ValueError):
            return 0
