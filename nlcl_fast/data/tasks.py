"""Cutting a data set into tasks, so that its classes drift."""

import numpy as np

from nlcl_fast.data.part import Labels
from nlcl_fast.errors import InputError

Order = tuple[tuple[int, ...], ...]
"""The classes of each task."""


def random_order(classes: int, tasks: int, rng: np.random.Generator) -> Order:
    if tasks > classes:
        raise InputError(f"{classes} classes cannot fill {tasks} tasks")
    return tuple(tuple(part) for part in np.array_split(rng.permutation(classes), tasks))


def cut_tasks(labels: Labels, order: Order, blur: float, rng: np.random.Generator) -> list[Labels]:
    """The rows of each task, shuffled.

    The share `blur` of a class's samples is spread evenly over the other tasks, so a blur of zero makes them disjoint.
    """
    tasks, task_of = len(order), np.empty(len(labels), np.int64)
    for task, own_classes in enumerate(order):
        others = np.delete(np.arange(tasks), task) if tasks > 1 else [task]
        for label in own_classes:
            members = rng.permutation(np.flatnonzero(labels == label))
            strays = members[: round(blur * len(members))]
            task_of[members] = task
            task_of[strays] = np.resize(rng.permutation(others), len(strays))
    return [rng.permutation(np.flatnonzero(task_of == task)) for task in range(tasks)]
