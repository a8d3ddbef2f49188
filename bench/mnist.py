"""For benchmarks on MNIST, whose folder DATA_ROOT names."""

import os

import pytest
import torch

from nlcl_fast.runs.experiment import Experiment

needs_data = pytest.mark.skipif("DATA_ROOT" not in os.environ, reason="needs DATA_ROOT")


def experiment(**options):
    return Experiment.of({"root": os.environ["DATA_ROOT"], "seed": 1, "points": 0} | options)


def tensors(part, form):
    return (part.samples.read(part.rows, form)[0] / 255 - 0.1307) / 0.3081, torch.from_numpy(part.labels)
