"""A stream: which pictures arrive, in what order and under what labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nlcl_fast.data.datasets import Dataset, Labels, Part
from nlcl_fast.data.noise import noisy_labels
from nlcl_fast.data.tasks import Order, cut_tasks, random_order


@dataclass(frozen=True)
class Stream:
    """What a learner may see. Labels are indices into `classes`."""

    pictures: Tensor
    rows: Labels
    """For each arrival, its row of `pictures`."""
    labels: Labels
    task_sizes: list[int]
    classes: Sequence[int | str]


@dataclass(frozen=True)
class Truth:
    """What only the metrics may see. A class that the stream never names has the label -1."""

    labels: Labels | None
    """For each arrival."""
    test: Part | None


def generate_stream(
    dataset: Dataset,
    seed: int,
    *,
    noise: tuple[str, float] | None = None,
    tasks: int | Order | None = None,
    blur: float = 0.0,
    cut_by_truth: bool = False,
) -> tuple[Stream, Truth]:
    """Inject noise, then cut tasks, given by their number or their classes. With neither, it is the training set."""
    noise_rng, task_rng = np.random.default_rng(seed).spawn(2)
    truth = dataset.train.labels
    given = noisy_labels(dataset, *noise, noise_rng) if noise else truth
    if tasks:
        order = random_order(len(dataset.classes), tasks, task_rng) if isinstance(tasks, int) else tasks
        parts = cut_tasks(truth if cut_by_truth else given, order, blur, task_rng)
    else:
        parts = [np.arange(len(given))]
    rows = np.concatenate(parts)
    stream = Stream(dataset.train.pictures, rows, given[rows], [len(part) for part in parts], dataset.classes)
    return stream, Truth(truth[rows], dataset.test)
