"""Python files that register methods of a user's own."""

import runpy
import sys
from collections.abc import Iterable
from pathlib import Path

from nlcl_fast.errors import InputError

loaded: list[Path] = []
"""For the processes of a sweep to load in their turn."""


def load(paths: Iterable[Path]) -> None:
    for path in map(Path.absolute, paths):
        if not path.is_file():
            raise InputError(f"there is no plug-in file {path}")
        if path not in loaded:
            sys.path.append(str(path.parent))  # So that it can import its neighbours.
            runpy.run_path(str(path))
            loaded.append(path)
