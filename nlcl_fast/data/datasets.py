"""Data sets, and the ones that are known by name."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlcl_fast.data import styles
from nlcl_fast.data.part import Part
from nlcl_fast.data.samples import ArraySamples
from nlcl_fast.data.web_sets import read_food101n, read_mini_webvision
from nlcl_fast.errors import InputError

_DIGIT_CONFUSIONS = {2: 7, 3: 8, 5: 6, 6: 5, 7: 1}
# fmt: off
_CIFAR100_SUPERCLASSES = (
    (4, 30, 55, 72, 95), (1, 32, 67, 73, 91), (54, 62, 70, 82, 92), (9, 10, 16, 28, 61), (0, 51, 53, 57, 83),
    (22, 39, 40, 86, 87), (5, 20, 25, 84, 94), (6, 7, 14, 18, 24), (3, 42, 43, 88, 97), (12, 17, 37, 68, 76),
    (23, 33, 49, 60, 71), (15, 19, 21, 31, 38), (34, 63, 64, 66, 75), (26, 45, 77, 79, 99), (2, 11, 35, 46, 98),
    (27, 29, 44, 78, 93), (36, 50, 65, 74, 80), (47, 52, 56, 59, 96), (8, 13, 48, 58, 90), (41, 69, 81, 85, 89),
)
# fmt: on


@dataclass(frozen=True)
class Traits:
    """What is known of a data set before its files are read."""

    style: styles.Style | None = None
    confusions: dict[int, int] = field(default_factory=dict)
    """For asymmetric noise: the look-alike class that a class is mistaken for."""
    superclasses: tuple[tuple[int, ...], ...] = ()
    ordered: bool = True
    """Whether the samples' order is one in which they could arrive."""


@dataclass(frozen=True)
class Dataset:
    name: str
    traits: Traits
    train: Part
    test: Part | None

    def holding_out(self, share: float) -> "Dataset":
        """The same, with a fixed share of the training set in place of the test set."""
        train, test = self.train.cut(share)
        return replace(self, train=train, test=test)


def _clean_part(name: str, pictures: NDArray[Any], labels: Any, classes: list[str]) -> Part:
    labels = np.asarray(labels, np.int64)
    return Part(ArraySamples(pictures, name), np.arange(len(labels)), labels, classes, truth=labels)


def _bundled_digits(_root: Path, _download: bool) -> tuple[Part, Part]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pictures = (digits.images * (255 / 16)).round().astype(np.uint8)
    return _clean_part("digits", pictures, digits.target, [str(digit) for digit in digits.target_names]).cut(0.2)


def _from_torchvision(name: str, root: Path, download: bool) -> tuple[Part, Part]:
    from torchvision import datasets

    try:
        sources = [getattr(datasets, name)(root, train=train, download=download) for train in (True, False)]
    except (RuntimeError, OSError, AssertionError) as error:
        remedy = f"the download failed: {error}" if download else "give its folder with --root, or add --download"
        raise InputError(f"{name} is missing or damaged under {root}; {remedy}") from error
    train, test = (_clean_part(name, np.asarray(s.data), s.targets, list(s.classes)) for s in sources)
    return train, test


def _photos(mean: tuple[float, ...], std: tuple[float, ...]) -> styles.Style:
    return replace(styles.PHOTOS, statistics=(mean, std))


DATASETS: dict[str, tuple[Callable[[Path, bool], tuple[Part, Part]], Traits]] = {
    "digits": (_bundled_digits, Traits(styles.DIGITS, _DIGIT_CONFUSIONS)),
    "mnist": (
        partial(_from_torchvision, "MNIST"),
        Traits(replace(styles.DIGITS, statistics=(0.1307, 0.3081)), _DIGIT_CONFUSIONS),
    ),
    "fashion-mnist": (
        partial(_from_torchvision, "FashionMNIST"),
        # Ankle boot to sneaker, sneaker to sandal, pullover to shirt, and dress and coat to each other.
        Traits(styles.DIGITS.mirroring(True), {9: 7, 7: 5, 2: 6, 4: 3, 3: 4}),
    ),
    "cifar10": (
        partial(_from_torchvision, "CIFAR10"),
        Traits(_photos((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)), {9: 1, 2: 0, 3: 5, 5: 3, 4: 7}),
    ),
    "cifar100": (
        partial(_from_torchvision, "CIFAR100"),
        Traits(
            _photos((0.507, 0.487, 0.441), (0.267, 0.256, 0.276)),
            {label: group[(at + 1) % 5] for group in _CIFAR100_SUPERCLASSES for at, label in enumerate(group)},
            _CIFAR100_SUPERCLASSES,
        ),
    ),
    "mini-webvision": (lambda root, _: read_mini_webvision(root), Traits(styles.PHOTOS, ordered=False)),
    "food-101n": (lambda root, _: read_food101n(root), Traits(styles.PHOTOS, ordered=False)),
}


def dataset_name(text: str) -> str | None:
    """The data set that `text` names, if any. Case and punctuation do not matter."""
    return {known.replace("-", ""): known for known in DATASETS}.get(text.lower().replace("-", "").replace("_", ""))


def load_dataset(name: str, root: Path, download: bool = False) -> Dataset:
    if (known := dataset_name(name)) is None:
        raise InputError(
            f"{name!r} is neither a file, a folder nor a data set; the data sets are {', '.join(DATASETS)}"
        )
    read, traits = DATASETS[known]
    return Dataset(known, traits, *read(root, download))
