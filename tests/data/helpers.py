import numpy as np

from nlcl_fast.data.datasets import DATASETS, Dataset
from nlcl_fast.data.part import Part
from nlcl_fast.data.samples import ArraySamples


def numbered_dataset(name="cifar10", classes=10, each=100):
    """Classes in rotation. A picture's one pixel is its position within its class."""

    def part(count):
        rows = np.arange(count * classes)
        samples = ArraySamples((rows // classes).astype(np.uint8).reshape(-1, 1, 1), name)
        return Part(samples, rows, rows % classes, [f"class{n}" for n in range(classes)], rows % classes)

    return Dataset(name, DATASETS[name][1], part(each), part(3))


def samples_of(part):
    return part.samples.examples(part.rows)


def labels_of(part):
    return [part.classes[label] for label in part.labels]
