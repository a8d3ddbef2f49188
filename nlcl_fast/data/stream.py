"""A stream: which samples arrive, in what order and under what labels."""

from dataclasses import dataclass

import numpy as np

from nlcl_fast.data.datasets import Dataset
from nlcl_fast.data.noise import noisy_labels
from nlcl_fast.data.part import Labels, Part
from nlcl_fast.data.tasks import Order, cut_tasks, random_order


@dataclass(frozen=True)
class Stream:
    """What a learner may see."""

    arrivals: Part
    task_sizes: list[int]


@dataclass(frozen=True)
class Truth:
    """What only the metrics may see."""

    labels: Labels | None
    """For each arrival. A class that the stream never names has the label -1."""
    test: Part | None


def stream_of(part: Part, tasks: list[Labels], test: Part | None) -> tuple[Stream, Truth]:
    """`tasks` are positions in `part`. The true labels are taken away from it."""
    arrivals = part.take(np.concatenate(tasks))
    return Stream(arrivals._replace(truth=None), [len(task) for task in tasks]), Truth(arrivals.truth, test)


def generate_stream(
    dataset: Dataset,
    seed: int,
    *,
    noise: tuple[str, float] | None = None,
    tasks: int | Order | None = None,
    blur: float = 0.0,
    cut_by_truth: bool = False,
    shuffle: bool = False,
    passes: int = 1,
) -> tuple[Stream, Truth]:
    """Inject noise, then cut tasks, given by their number or their classes. With neither, it is the training set."""
    noise_rng, task_rng = np.random.default_rng(seed).spawn(2)
    part = dataset.train
    truth = part.labels if part.truth is None else part.truth
    if noise:
        part = part._replace(labels=noisy_labels(dataset, *noise, noise_rng), truth=truth)
    if tasks:
        order = random_order(len(part.classes), tasks, task_rng) if isinstance(tasks, int) else tasks
        # A true class that no label names has no task.
        cutting = np.where(truth < 0, part.labels, truth) if cut_by_truth else part.labels
        positions = [task for _ in range(passes) for task in cut_tasks(cutting, order, blur, task_rng)]
    else:
        count = len(part.rows)
        positions = [
            np.concatenate([task_rng.permutation(count) if shuffle else np.arange(count) for _ in range(passes)])
        ]
    return stream_of(part, positions, dataset.test)
