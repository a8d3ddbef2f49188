"""The `nlcl` command. PyTorch is imported only once a command runs, so that `--help` is quick."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer

from nlcl_fast import __version__
from nlcl_fast.cli import stored, sweeping, training
from nlcl_fast.cli.exits import one_line_errors
from nlcl_fast.runs import plugins

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


def _spare_full_collections() -> None:
    """They walk all that PyTorch has imported and free next to nothing, which adds half a second to a command."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)


@app.callback()
def main(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
    plugin: Annotated[
        list[Path] | None, typer.Option(envvar="NLCL_PLUGIN", help="A Python file that registers a method of your own.")
    ] = None,
) -> None:
    """Learn in one pass from a drifting stream with wrong labels."""
    _spare_full_collections()
    with one_line_errors():
        plugins.load(plugin or ())


def info() -> None:
    """Show versions, which backends are live and why, and the names that `train` takes."""
    from nlcl_fast.cli import display

    display.show_info()


_ON_A_RUN = stored.predict, stored.audit, stored.report, stored.memory, stored.relabel, stored.export
for command in training.train, *_ON_A_RUN, sweeping.sweep, sweeping.reproduce, info:
    app.command()(command)
