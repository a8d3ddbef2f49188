"""The named data sets, loaded whole as uint8."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlcl_fast.data import styles
from nlcl_fast.errors import InputError

Labels = NDArray[np.int64]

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

    torchvision_name: str | None
    style: styles.Style
    confusions: dict[int, int]
    """For asymmetric noise: the look-alike class that a class is mistaken for."""
    superclasses: tuple[tuple[int, ...], ...] = ()


DATASETS = {
    "digits": Traits(None, styles.DIGITS, _DIGIT_CONFUSIONS),
    "mnist": Traits("MNIST", replace(styles.DIGITS, statistics=(0.1307, 0.3081)), _DIGIT_CONFUSIONS),
    # Ankle boot to sneaker, sneaker to sandal, pullover to shirt, and dress and coat to each other.
    "fashion-mnist": Traits("FashionMNIST", styles.SILHOUETTES, {9: 7, 7: 5, 2: 6, 4: 3, 3: 4}),
    "cifar10": Traits(
        "CIFAR10",
        replace(styles.PHOTOS, statistics=((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))),
        {9: 1, 2: 0, 3: 5, 5: 3, 4: 7},
    ),
    "cifar100": Traits(
        "CIFAR100",
        replace(styles.PHOTOS, statistics=((0.507, 0.487, 0.441), (0.267, 0.256, 0.276))),
        {label: group[(at + 1) % 5] for group in _CIFAR100_SUPERCLASSES for at, label in enumerate(group)},
        _CIFAR100_SUPERCLASSES,
    ),
}


class Part(NamedTuple):
    pictures: Tensor
    """`[samples, channels, height, width]`, uint8."""
    labels: Labels

    def take(self, rows: Labels) -> "Part":
        return Part(self.pictures[rows], self.labels[rows])


@dataclass(frozen=True)
class Dataset:
    name: str
    traits: Traits
    classes: list[str]
    train: Part
    test: Part

    def holding_out(self, share: float) -> "Dataset":
        """The same, with a fixed share of the training set in place of the test set."""
        train, test = _cut(self.train, share)
        return replace(self, train=train, test=test)


def _cut(part: Part, share: float) -> tuple[Part, Part]:
    """Set aside evenly spaced samples of each class."""
    by_class = part.labels.argsort(kind="stable")
    aside = np.diff(np.floor(np.arange(len(by_class) + 1) * share)) > 0
    if not aside.any():
        raise InputError(f"a share of {share} holds out none of the {len(by_class)} training samples")
    return part.take(np.sort(by_class[~aside])), part.take(np.sort(by_class[aside]))


def _bundled_digits() -> tuple[list[str], Part, Part]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pictures = torch.from_numpy(digits.images * (255 / 16)).round().byte()[:, None]
    return [str(digit) for digit in digits.target_names], *_cut(Part(pictures, digits.target.astype(np.int64)), 0.2)


def _from_torchvision(name: str, root: Path, download: bool) -> tuple[list[str], Part, Part]:
    from torchvision import datasets

    try:
        sources = [getattr(datasets, name)(root, train=train, download=download) for train in (True, False)]
    except (RuntimeError, OSError, AssertionError) as error:
        remedy = f"the download failed: {error}" if download else "give its folder with --root, or add --download"
        raise InputError(f"{name} is missing or damaged under {root}; {remedy}") from error
    # Grey pictures come without a channel axis, and colour ones have it last.
    arrays = [torch.as_tensor(source.data) for source in sources]
    pictures = [array[:, None] if array.dim() == 3 else array.permute(0, 3, 1, 2).contiguous() for array in arrays]
    train, test = (Part(x, np.asarray(source.targets, np.int64)) for x, source in zip(pictures, sources, strict=True))
    return list(sources[0].classes), train, test


def load_dataset(name: str, root: Path, download: bool = False) -> Dataset:
    """Load by name, in which case and punctuation do not matter, from torchvision's layout under `root`."""
    spellings = {known.replace("-", ""): known for known in DATASETS}
    known = spellings.get(name.lower().replace("-", "").replace("_", ""))
    if known is None:
        raise InputError(f"unknown data set {name!r}; choose from {', '.join(DATASETS)}")
    traits = DATASETS[known]
    source = traits.torchvision_name
    return Dataset(known, traits, *(_from_torchvision(source, root, download) if source else _bundled_digits()))
