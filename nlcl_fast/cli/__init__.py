"""The `nlcl` command. PyTorch is imported only once a command runs, so that `--help` is quick."""

from typing import Annotated

import typer

from nlcl_fast import __version__
from nlcl_fast.cli import stored, training

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def main(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Learn in one pass from a drifting stream with wrong labels."""


def info() -> None:
    """Show versions, which backends are live and why, and the names that `train` takes."""
    from nlcl_fast.cli import display

    display.show_info()


for command in training.train, stored.predict, stored.memory, stored.relabel, stored.export, info:
    app.command()(command)
