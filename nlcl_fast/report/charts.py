"""Charts, as SVG. Each stays readable however many classes there are."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nlcl_fast.report.sections import embedded

_NAMED = 30
"""With more rows than this, an axis counts them rather than naming them."""
_STYLE: Any = {
    "svg.fonttype": "none",  # The browser's fonts cover every script.
    "svg.hashsalt": "",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
Curve = tuple[Sequence[int], NDArray[np.float64]]
"""Places in the stream, and `[runs, places]` values with NaN for those that are missing."""


@contextmanager
def _drawing(svg: io.BytesIO, rows: int = 0) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((5.6, max(3.2, 0.9 + 0.2 * rows * (rows <= _NAMED))), layout="constrained")
        yield figure.subplots()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})


def _short(name: object, most: int = 28) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else f"{text[: most - 1]}…"


def curves(lines: Mapping[str, Curve]) -> str | None:
    """Each line is the mean of its runs, in a band from the lowest to the highest."""
    known = {name: ~np.isnan(values).any(0) for name, (_, values) in lines.items()}
    lines = {name: line for name, line in lines.items() if known[name].any()}
    if all(mask.sum() < 2 for mask in known.values()):
        return None
    with _drawing(svg := io.BytesIO()) as axes:
        handles = []
        for at, (name, (places, values)) in enumerate(lines.items()):
            x, y = np.array(places)[known[name]], values[:, known[name]]
            handles += axes.plot(
                x, y.mean(0), marker=".", linestyle=["-", "--", ":", "-."][at // 10 % 4], clip_on=False
            )
            axes.fill_between(x, y.min(0), y.max(0), color=handles[-1].get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel="samples", ylabel="%", ylim=(0, 100), xlim=0)
        axes.grid(axis="y", alpha=0.3)
        if len(lines) <= _NAMED:
            axes.figure.legend(handles, map(_short, lines), loc="outside upper center", ncols=3, fontsize=8)
    return embedded("svg+xml", svg.getvalue())


def bars(
    names: Sequence[object], values: Sequence[float], label: str, spreads: Sequence[float] | None = None
) -> str | None:
    """Too many to name are sorted instead."""
    if not any(values):
        return None
    with _drawing(svg := io.BytesIO(), len(names)) as axes:
        if len(names) <= _NAMED:
            axes.barh(range(len(names)), values, xerr=spreads, tick_label=list(map(_short, names)))
            axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
        else:
            axes.stairs(sorted(values, reverse=True), fill=True)
            axes.set(ylabel=label, xlabel=f"all {len(names):,}, highest first")
    return embedded("svg+xml", svg.getvalue())


def arrivals(labels: NDArray[Any], classes: Sequence[object]) -> str:
    """How much of each class came when, with the classes in the order of their middle samples."""
    places, sizes = np.arange(len(labels)), np.bincount(labels, minlength=len(classes))
    order = np.argsort(np.bincount(labels, places, len(classes)) / sizes.clip(1), kind="stable")
    bins = min(len(classes), 250), int(np.clip(len(labels) // (4 * min(len(classes), 250)), 1, 100))
    counts = np.histogram2d(order.argsort()[labels], places, bins, [(0, len(classes)), (0, len(labels))])[0]
    with _drawing(svg := io.BytesIO(), len(classes)) as axes:
        extent = 0, len(labels), len(classes) - 0.5, -0.5
        picture = axes.imshow(counts, "Blues", vmin=0, aspect="auto", extent=extent, interpolation="nearest")
        axes.figure.colorbar(picture, label="samples in a cell")
        axes.set(xlabel="samples")
        if len(classes) <= _NAMED:
            axes.set_yticks(range(len(classes)), [_short(classes[at]) for at in order])
        else:
            axes.set(ylabel="classes, as they came")
    return embedded("svg+xml", svg.getvalue())


def matrix(rows: Sequence[Sequence[float | None]]) -> str:
    values, tasks = np.array(rows, float), len(rows)
    with _drawing(svg := io.BytesIO()) as axes:
        picture = axes.imshow(
            values, "Blues", vmin=0, vmax=100, aspect="auto", extent=(0.5, tasks + 0.5, tasks + 0.5, 0.5)
        )
        axes.figure.colorbar(picture, label="accuracy, %")
        axes.set(xlabel="on the classes of task", ylabel="after task")
        axes.locator_params(integer=True)
        for row, column in np.argwhere(~np.isnan(values)) if tasks <= 10 else ():
            colour = "white" if values[row, column] > 55 else "black"
            axes.text(column + 1, row + 1, f"{values[row, column]:.0f}", ha="center", va="center", color=colour)
    return embedded("svg+xml", svg.getvalue())
