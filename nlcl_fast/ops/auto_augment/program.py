"""The instructions of `auto_augment`: a code and six integer operands."""

import math
from enum import IntEnum

ONE = 1 << 16
"""Ratios and coordinates are fixed-point numbers with this unit."""
LUMA = (19589, 38470, 7471)

Instruction = tuple[int, ...]


class Code(IntEnum):
    KEEP = 0
    WARP = 1  # Pixel (x, y) reads (a x + b y + c, d x + e y + f), rounded down. Outside the picture is black.
    BRIGHTNESS = 2  # This and the next three take a ratio: 0 is black, grey, flat or blurred, and 1 is no change.
    COLOUR = 3
    CONTRAST = 4
    SHARPNESS = 5
    POSTERIZE = 6  # Takes the mask of bits to keep.
    SOLARIZE = 7  # Inverts values at or above a threshold.
    AUTO_CONTRAST = 8
    EQUALIZE = 9


def instruction(code: Code, *operands: int) -> Instruction:
    return (int(code), *operands, *[0] * (6 - len(operands)))


def _warp(
    a: float, b: float, d: float, e: float, pivot: tuple[float, float], shift: tuple[int, int] = (0, 0)
) -> Instruction:
    """A linear map about a pivot, applied to pixel centres."""
    x, y = 0.5 - pivot[0], 0.5 - pivot[1]
    matrix = a, b, a * x + b * y + pivot[0] - shift[0], d, e, d * x + e * y + pivot[1] - shift[1]
    return instruction(Code.WARP, *(round(ONE * entry) for entry in matrix))


def operation(name: str, level: int, sign: int, height: int, width: int) -> Instruction:
    """One AutoAugment operation, by torchvision's name for it, at a level from 0 to 9 and with a sign of 1 or -1."""
    strength = level / 9
    signed = sign * strength
    match name:
        case "ShearX":
            return _warp(1, 0.3 * signed, 0, 1, (0, 0))
        case "ShearY":
            return _warp(1, 0, 0.3 * signed, 1, (0, 0))
        case "TranslateX":
            return _warp(1, 0, 0, 1, (0, 0), (int(150 / 331 * width * signed), 0))
        case "TranslateY":
            return _warp(1, 0, 0, 1, (0, 0), (0, int(150 / 331 * height * signed)))
        case "Rotate":
            cos, sin = math.cos(math.pi / 6 * signed), math.sin(math.pi / 6 * signed)
            return _warp(cos, -sin, sin, cos, (width / 2, height / 2))
        case "Brightness" | "Color" | "Contrast" | "Sharpness":
            code = Code.COLOUR if name == "Color" else Code[name.upper()]
            return instruction(code, round(ONE * (1 + 0.9 * signed)))
        case "Posterize":
            return instruction(Code.POSTERIZE, 256 - (1 << round(4 * strength)))
        case "Solarize":
            return instruction(Code.SOLARIZE, math.ceil(255 * (9 - level) / 9))
        case "Invert":
            return instruction(Code.SOLARIZE, 0)
        case "AutoContrast":
            return instruction(Code.AUTO_CONTRAST)
        case "Equalize":
            return instruction(Code.EQUALIZE)
    raise ValueError(f"unknown AutoAugment operation {name!r}")
