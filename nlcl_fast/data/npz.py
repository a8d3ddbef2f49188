"""NumPy archives with arrays x and y. x is never loaded whole."""

import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from nlcl_fast.data.samples import Scratch, SpooledSamples
from nlcl_fast.data.vocabulary import Label, as_labels
from nlcl_fast.errors import InputError


def read_npz(path: Path, labelled: bool) -> tuple[SpooledSamples, list[Label]]:
    try:
        with zipfile.ZipFile(path) as archive:
            samples = _spool(archive, str(path))
            labels = _labels(archive) if labelled else []
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        cause = error if isinstance(error, InputError) else f"it is not a readable .npz file: {error}"
        raise InputError(f"{path}: {cause}") from None
    if labelled and len(labels) != len(samples):
        raise InputError(f"{path}: x has {len(samples):,} samples, but y has {len(labels):,} labels")
    return samples, labels


def _member(archive: zipfile.ZipFile, name: str) -> str:
    arrays = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}
    if name not in arrays:
        raise InputError(f"it has no array {name!r}, only {', '.join(arrays) or 'nothing'}")
    return arrays[name]


def _labels(archive: zipfile.ZipFile) -> list[Label]:
    with archive.open(_member(archive, "y")) as file:
        try:
            y = npy.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise InputError(f"y must be saved as numbers or as text, such as y.astype(str): {error}") from None
    y = y[:, 0] if y.shape[1:] == (1,) else y
    return as_labels(y.astype(str) if y.dtype.kind == "S" else y)


def _spool(archive: zipfile.ZipFile, origin: str) -> SpooledSamples:
    with archive.open(_member(archive, "x")) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        if dtype.kind not in "biuf" or len(shape) < 2 or not np.prod(shape):
            raise InputError(f"x must be vectors or pictures of numbers, but it is {dtype} of shape {list(shape)}")
        scratch = Scratch()
        shutil.copyfileobj(file, scratch.file)
    return SpooledSamples(scratch, dtype, shape, origin, order="F" if fortran else "C")
