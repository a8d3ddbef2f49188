"""From a run's options to its stream."""

import zlib
from dataclasses import replace
from pathlib import Path

from nlcl_fast.data.columns import Columns
from nlcl_fast.data.datasets import Dataset, dataset_name, load_dataset
from nlcl_fast.data.protocol import published_order
from nlcl_fast.data.sources import open_dataset, open_labelled
from nlcl_fast.data.stream import Stream, Truth, generate_stream
from nlcl_fast.data.styles import Style
from nlcl_fast.data.task_lists import read_task_lists
from nlcl_fast.errors import InputError
from nlcl_fast.runs.config import RunConfig, parse_blur, parse_noise


def make_stream(dataset: Dataset, config: RunConfig) -> tuple[Stream, Truth]:
    noise = parse_noise(config.noise or "none")
    published = config.order == "published"
    return generate_stream(
        dataset.holding_out(config.holdout) if config.holdout else dataset,
        config.seed,
        noise=noise,
        tasks=published_order(dataset.name, noise[0] if noise else "sym") if published else config.tasks,
        blur=parse_blur(config.split or "disjoint"),
        cut_by_truth=config.cut_by == "true",
        shuffle=not dataset.traits.ordered if config.shuffle is None else config.shuffle,
        passes=config.passes,
    )


Source = Dataset | Path
"""A path is a folder of pictures that task lists name."""


def open_source(config: RunConfig, columns: Columns) -> Source:
    """It depends on neither the method nor the seed, so runs can share it."""
    path = Path(config.data)
    if dataset_name(config.data) or not path.exists():
        return load_dataset(config.data, config.root, config.download)
    return path if config.task_lists else open_dataset(path, columns)


def open_stream(
    config: RunConfig, columns: Columns, source: Source | None = None
) -> tuple[Stream, Truth, Style | None]:
    """With the style of its pictures, if that is known."""
    source = source or open_source(config, columns)
    style = source.traits.style if isinstance(source, Dataset) else None
    if config.task_lists:
        stream, truth = read_task_lists(source, config.task_lists, config.seed, config.shuffle is not False)
    else:
        assert isinstance(source, Dataset)
        stream, truth = make_stream(source, config)

    arrivals = stream.arrivals
    if config.test:
        truth = replace(
            truth, test=open_labelled(config.test, columns._replace(features=arrivals.samples.columns), testing=True)
        )
    if not len(arrivals.rows):
        raise InputError("the stream has no samples")
    return stream, truth, style


def digest(stream: Stream, excused: int | None) -> int:
    """Changes if any sample, label or the order does."""
    arrivals = stream.arrivals
    checksum = zlib.crc32(repr((arrivals.samples.digest(excused), list(arrivals.classes), stream.task_sizes)).encode())
    return zlib.crc32(arrivals.labels.tobytes(), zlib.crc32(arrivals.rows.tobytes(), checksum))
