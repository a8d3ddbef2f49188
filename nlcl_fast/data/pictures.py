"""Decoding and resizing pictures."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from nlcl_fast.errors import InputError

MAX_PIXELS = 120_000_000
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm"),
}
SUFFIXES = {suffix for suffixes in _FORMATS.values() for suffix in suffixes}
UNREADABLE_SUFFIXES = {".heic", ".heif", ".avif", ".jxl", ".svg", ".dng", ".cr2", ".nef", ".dcm"}
"""Pictures all the same. They are listed, so that they are reported rather than passed over."""

# Pillow warns from a little below our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def open_picture(path: Path, least_side: int) -> Image.Image:
    """Decode a whole picture. A large JPEG is decoded at a fraction of its size, if that leaves `least_side`."""
    try:
        # Given a path, Pillow maps a rotated TIFF with the wrong row length.
        with path.open("rb") as file, Image.open(file, formats=list(_FORMATS)) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            picture.draft(None, (least_side, least_side))
            picture.load()
            picture.getexif()  # Some formats read it from the file.
            return picture
    except Image.DecompressionBombError:
        raise InputError(f"it has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"it is not a picture in any of these formats: {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(getattr(error, "strerror", None) or f"it is damaged: {error}") from None


def pixels(picture: Image.Image, channels: int) -> NDArray[np.uint8]:
    """`[1, channels, height, width]`, uint8: upright, and on white where it is transparent."""
    try:
        if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            picture = ImageOps.exif_transpose(picture)
        if picture.mode == "F":
            raise ValueError("its pixels are floating point, of unknown range")
        if picture.mode.startswith("I"):
            if 0 < (deep := np.asarray(picture)).max() < 256:
                raise ValueError("it has 16 bits but no value above 255, so it would be black; save it with 8")
            # Pillow's own conversion clips 16 bits at 255.
            picture = Image.fromarray((deep.clip(0, 65_535) >> 8).astype(np.uint8))
        if picture.has_transparency_data and channels != 4:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        mode = ("L", "LA", "RGB", "RGBA")[channels - 1]
        array = np.array(picture if picture.mode == mode else picture.convert(mode))
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"the picture cannot be read: {error}") from None
    return array.reshape(1, *array.shape[:2], channels).transpose(0, 3, 1, 2)


def fit(pictures: Tensor, size: Sequence[int], crop: float, bicubic: bool) -> Tensor:
    """Cut to the proportions of `size` about the centre, resize, and keep the middle `crop` of each side."""
    height, width = pictures.shape[2:]
    enlarged = [int(side / crop) for side in size]
    if not torch.compiler.is_exporting() and [height, width] == enlarged:
        return _middle(pictures, *size)
    kept_height = torch.sym_max(torch.sym_min(height, width * size[0] // size[1]), 1)
    kept_width = torch.sym_max(torch.sym_min(width, height * size[1] // size[0]), 1)
    kept = _middle(pictures, kept_height, kept_width)
    # Only a CPU resizes bytes.
    working = kept if kept.is_cpu and not torch.compiler.is_exporting() else kept.float()
    resized = torch.nn.functional.interpolate(
        working, enlarged, mode="bicubic" if bicubic else "bilinear", antialias=True
    )
    if resized.dtype is not pictures.dtype:
        resized = resized.round().clamp(0, 255).byte()
    return _middle(resized, *size)


def _middle(pictures: Tensor, height: int | torch.SymInt, width: int | torch.SymInt) -> Tensor:
    for axis, length in (2, height), (3, width):
        start = (pictures.shape[axis] - length + 1) // 2
        if torch.compiler.is_exporting():  # A view would tie the program to whether its example was cut.
            pictures = pictures.index_select(axis, torch.arange(length) + start)
        elif length < pictures.shape[axis]:
            pictures = pictures.narrow(axis, start, length)
    return pictures
