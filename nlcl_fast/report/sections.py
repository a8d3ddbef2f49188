"""What a page is made of. The template escapes all of it."""

import base64
from collections.abc import Sequence
from typing import NamedTuple


class Tile(NamedTuple):
    picture: str
    lines: Sequence[str]


class Section(NamedTuple):
    """It is false, and left out, if it has nothing to show."""

    title: str
    note: str = ""
    facts: Sequence[tuple[str, str]] = ()
    chart: str | None = None
    table: Sequence[Sequence[str]] = ()
    """The first row is the header."""
    tiles: Sequence[Tile] = ()
    wide: bool = False

    def __bool__(self) -> bool:
        return bool(self.facts or self.chart or self.table[1:] or self.tiles)


def embedded(kind: str, contents: bytes) -> str:
    """For an <img>, in which even an SVG can run nothing."""
    return f"data:image/{kind};base64,{base64.b64encode(contents).decode()}"
