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


def open_stream(config: RunConfig, columns: Columns) -> tuple[Stream, Truth, Style | None]:
    """With the style of its pictures, if that is known."""
    path = Path(config.data)
    is_path = not dataset_name(config.data) and path.exists()
    if config.task_lists and is_path:
        style, (stream, truth) = None, read_task_lists(path, config.task_lists, config.seed)
    else:
        dataset = open_dataset(path, columns) if is_path else load_dataset(config.data, config.root, config.download)
        style = dataset.traits.style
        stream, truth = (
            read_task_lists(dataset, config.task_lists, config.seed)
            if config.task_lists
            else make_stream(dataset, config)
        )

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
