import numpy as np
import torch

from nlcl_fast.data.datasets import DATASETS, Dataset, Part


def numbered_dataset(name="cifar10", classes=10, each=100):
    """Classes in rotation. A picture's one pixel is its position within its class."""

    def part(count):
        pictures = (torch.arange(count * classes) // classes).byte().view(-1, 1, 1, 1)
        return Part(pictures, np.arange(count * classes) % classes)

    return Dataset(name, DATASETS[name], [f"class{n}" for n in range(classes)], part(each), part(3))
