from typing import NamedTuple


class Columns(NamedTuple):
    """Which of a table's columns is which. Letter case does not matter."""

    label: str = "label"
    path: str | None = None
    """By default `path`, if there is one."""
    ignored: tuple[str, ...] = ()
    features: tuple[str, ...] | None = None
    """By default, all the others."""
