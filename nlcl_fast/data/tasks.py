"""Cutting a data set into tasks, so that its classes drift."""

import numpy as np

from nlcl_fast.data.datasets import Labels
from nlcl_fast.errors import InputError


def cut_tasks(labels: Labels, classes: int, tasks: int, blur: float, rng: np.random.Generator) -> list[Labels]:
    """The rows of each task, shuffled.

    Each class belongs to one random task. The share `blur` of its samples is spread evenly over the other tasks, so a
    blur of zero makes the tasks disjoint.
    """
    if tasks > classes:
        raise InputError(f"{classes} classes cannot fill {tasks} tasks")
    task_of = np.empty(len(labels), np.int64)
    for task, own_classes in enumerate(np.array_split(rng.permutation(classes), tasks)):
        others = np.delete(np.arange(tasks), task) if tasks > 1 else [task]
        for label in own_classes:
            members = rng.permutation(np.flatnonzero(labels == label))
            strays = members[: round(blur * len(members))]
            task_of[members] = task
            task_of[strays] = np.resize(rng.permutation(others), len(strays))
    return [rng.permutation(np.flatnonzero(task_of == task)) for task in range(tasks)]
