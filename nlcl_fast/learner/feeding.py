"""Turns a torch Dataset or any iterable into batches."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from nlcl_fast.data.part import sorted_by_label
from nlcl_fast.errors import InputError

Pair = tuple[Any, Any]

_GATHERED = 256


def reading_order(labels: Any, count: int, shuffle: bool, rng: np.random.Generator) -> Iterable[int]:
    if shuffle:
        return rng.permutation(count).tolist()
    if labels is not None and sorted_by_label(np.unique(labels, return_inverse=True)[1]):
        warnings.warn(
            "the data is sorted by label; unless that is how it really arrives, give shuffle=True", stacklevel=4
        )
    return range(count)


def batches_of(source: Any, shuffle: bool | None, rng: np.random.Generator) -> Iterator[Pair]:
    """`source` holds pairs of a sample and its label, or pairs of batches."""
    from torch.utils.data import Dataset, IterableDataset

    if isinstance(source, list | tuple) or (isinstance(source, Dataset) and not isinstance(source, IterableDataset)):
        # torchvision's folders list one class after another, which is no order of arrival.
        shuffle = hasattr(source, "find_classes") if shuffle is None else shuffle
        order = reading_order(getattr(source, "targets", None), len(source), shuffle, rng)  # type: ignore[arg-type]
        source = map(source.__getitem__, order)
    elif shuffle:
        raise InputError("an iterable can only be read in its own order; give a Dataset or a list to shuffle")
    if not isinstance(source, Iterable):
        raise InputError(f"a source is a path, a Dataset or an iterable of (x, y), not {type(source).__name__}")

    pairs = map(_as_pair, source)
    for x, y in pairs:
        if np.ndim(y):
            yield x, y
        else:
            xs, ys = zip(*chain([(x, y)], islice(pairs, _GATHERED - 1)), strict=True)
            yield list(xs), list(ys)


def _as_pair(entry: Any) -> Pair:
    if not isinstance(entry, list | tuple) or len(entry) < 2:
        raise InputError(f"each entry of a source must be a pair (x, y), not {type(entry).__name__}")
    return entry[0], entry[1]
