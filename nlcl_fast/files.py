"""Writing a file so that a crash leaves the old one or the new one, and never a mixture."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. Once that is safely on the disk, it takes the place of `path`."""
    # A folder, since a writer may make scratch files beside its own. The next write clears what a crash left.
    workshop = path.with_name(f".{path.name}.partial")
    try:
        workshop.mkdir(parents=True, exist_ok=True)
        yield (unfinished := workshop / path.name)
        # The mode that the user's umask gives, whatever the writer chose.
        unfinished.chmod(workshop.stat().st_mode & 0o666)
        with unfinished.open("rb+") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        survivor = "; the earlier file is unchanged" if path.is_file() else ""
        raise OSError(f"cannot write {path}: {error.strerror or error}{survivor}") from error
    finally:
        shutil.rmtree(workshop, ignore_errors=True)
