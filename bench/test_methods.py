"""Learners through `Learner`, on pictures of 32 × 32 unless stated."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import SGDClassifier

from bench import papers
from nlcl_fast import Learner
from nlcl_fast.methods import METHODS
from nlcl_fast.models import build_model

SECTION = "Methods"


def pictures(device, count, side=32):
    x = torch.randint(256, (count, 3, side, side), dtype=torch.uint8, device=device)
    return x, torch.randint(10, (count,), device=device)


@pytest.mark.parametrize("model", ["compact", "resnet32-ntd", "resnet18-ntd"])
def test_ntd_beside_the_paper(race, device, model):
    """The published stream has 12.75 memory samples in epochs for each arrival, and so has this."""
    x, y = pictures(device, 32)
    learner, network = (
        Learner(16, method="ntd", model=model, classes=range(10), epochs=13),
        build_model(model, (3, 32, 32), 10, 0),
    )

    def ours():
        for task in zip(x.split(16), y.split(16), strict=True):
            learner.observe(*task)
            learner.end_task()

    plain = partial(papers.ntd, network.to(device), list(zip(x.split(16), y.split(16), strict=True)), 16, 13)
    race(
        f"`ntd`, {model}, two tasks of 16 with 13 epochs",
        ours,
        {"the paper in stock PyTorch": plain},
        with_memory=False,
    )


@pytest.mark.parametrize(("model", "chunk"), [("compact", 500), ("preact-resnet18", 128)])
def test_nlocl_beside_the_paper(race, device, model, chunk):
    x, y = pictures(device, chunk)
    epochs, network = {"warmup_epochs": 2, "epochs": 3}, partial(build_model, model, (3, 32, 32), 10, 0)
    race(
        f"`nlocl`, {model}, a first chunk of {chunk} with 2 + 3 epochs",
        lambda: Learner(method="nlocl", model=model, classes=range(10), batch=chunk, **epochs).observe(x, y),
        {"the paper in stock PyTorch": lambda: papers.nlocl(network().to(device), x, y, **epochs)},
        with_memory=False,
    )


@pytest.mark.parametrize(("model", "side"), [("compact", 32), ("mlp", 32), ("resnet18", 32), ("resnet18", 224)])
def test_a_step_of_sift(race, device, model, side):
    learner, (x, y) = Learner(64, model=model, classes=range(10), first_batch=16), pictures(device, 16, side)
    for _ in range(4):
        learner.observe(x, y)
    race(f"`sift`, {model}, a step at {side}²", partial(learner.observe, x, y))


@pytest.mark.parametrize("method", [name for name in METHODS if "+" not in name or name.startswith("crs")])
def test_a_short_stream(race, device, method):
    x, y = pictures(device, 160)
    granted = {"l2r": {"trusted": (x[:20], y[:20])}, "jocor": {"noise_rate": 0.4}}.get(method.partition("+")[2], {})

    def learn():
        learner = Learner(method=method, model="compact", classes=range(10), scale=0.001, **granted)
        learner.observe(x, y)
        learner.end_task()

    race(f"`{method}`, compact, 160 samples with the shortest schedule", learn, with_memory=False)


@pytest.mark.parametrize("count", [20_000, 200_000])
def test_vectors(race, count):
    """384 features and 100 classes, with 40% wrong labels."""
    rng = np.random.default_rng(0)
    truth = rng.integers(100, size=count)
    x = (0.25 * rng.normal(size=(100, 384))[truth] + rng.normal(size=(count, 384))).astype(np.float32)
    y = np.where(rng.random(count) < 0.4, rng.integers(100, size=count), truth)

    def feed(observe):
        for first in range(0, count, 1000):
            observe(x[first : first + 1000], y[first : first + 1000])

    rivals = {
        "`SGDClassifier`": lambda: feed(partial(SGDClassifier("log_loss", n_jobs=-1).partial_fit, classes=range(100)))
    }
    race(
        f"`sift`, {count:,} vectors",
        lambda: feed(Learner().observe),
        rivals if count <= 20_000 else {},
        with_memory=False,
    )
