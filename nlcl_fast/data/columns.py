from typing import NamedTuple


def column_key(name: str) -> str:
    return name.strip().casefold()


class Columns(NamedTuple):
    """Which of a table's columns is which. Letter case does not matter."""

    label: str = "label"
    path: str | None = None
    """By default `path`, if there is one."""
    ignored: tuple[str, ...] = ()
    features: tuple[str, ...] | None = None
    """By default, all the others."""
    skip_bad: bool = False
    """Leave a row whose features are not all numbers to be reported when it is read."""
