import numpy as np
import torch

from nlcl_fast import Learner
from nlcl_fast.learner.snapshot import snapshot
from tests.methods.helpers import QUICK


def blobs(count, classes=4, features=12, seed=0, wrong=0.0):
    """Well separated vectors, their given labels and their true ones."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=count)
    centres = 2 * np.random.default_rng(classes).normal(size=(classes, features))
    given = np.where(rng.random(count) < wrong, (truth + rng.integers(1, max(classes, 2), count)) % classes, truth)
    return (centres[truth] + rng.normal(size=(count, features))).astype(np.float32), given, truth


def colours(count, side=8, seed=0):
    """uint8 pictures with channels last, each mostly red, green or blue, and which."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    return (rng.integers(100, size=(count, side, side, 3)) + 150 * np.eye(3)[labels, None, None]).astype(
        np.uint8
    ), labels


def quick(method="sift", memory=20, **options):
    return Learner(memory, method=method, **{"device": "cpu"} | QUICK[method] | options)


def assert_same(first, second):
    (header, tensors), (other_header, other_tensors) = snapshot(first._core), snapshot(second._core)
    assert header == other_header
    torch.testing.assert_close(tensors, other_tensors, rtol=0, atol=0)
