"""How a command ends on bad input."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from nlcl_fast.errors import InputError


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # Typer ends quietly when a reader such as `head` has had enough.
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
