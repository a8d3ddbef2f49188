"""Injecting wrong labels."""

import numpy as np

from nlcl_fast.data.datasets import Dataset
from nlcl_fast.data.part import Labels
from nlcl_fast.errors import InputError

NOISE_KINDS = ("sym", "asym", "pair", "superclass")


def _wrong_labels(kind: str, label: int, dataset: Dataset) -> list[int]:
    """The labels that a sample of this class may get by mistake."""
    classes, traits = len(dataset.train.classes), dataset.traits
    match kind:
        case "sym":
            return [other for other in range(classes) if other != label]
        case "asym" if traits.confusions:
            return [traits.confusions[label]] if label in traits.confusions else []
        case "pair":
            return [(label + 1) % classes]
        case "superclass" if traits.superclasses:
            return [other for group in traits.superclasses if label in group for other in group if other != label]
    raise InputError(f"{dataset.name} has no {kind} noise")


def noisy_labels(dataset: Dataset, kind: str, rate: float, rng: np.random.Generator) -> Labels:
    """The training labels, with exactly the share `rate` of each affected class made wrong."""
    truth = dataset.train.labels
    given = truth.copy()
    for label in range(len(dataset.train.classes)):
        if wrong := _wrong_labels(kind, label, dataset):
            members = np.flatnonzero(truth == label)
            flipped = rng.choice(members, round(rate * len(members)), replace=False)
            given[flipped] = rng.choice(wrong, len(flipped))
    return given
