"""Online replay on MNIST with 40% wrong labels, here and in Avalanche."""

import time

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from bench.mnist import experiment, needs_data, tensors
from nlcl_fast.models import build_model

pytestmark = [needs_data, pytest.mark.filterwarnings("ignore")]


def our_run(**options):
    return experiment(data="mnist-sym40", method="crs", **options)


def in_avalanche(run, policy, experience_size, lr):
    """The same stream, network, weights and steps. Returns the accuracy, the memory's purity and the seconds."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.scenarios.online import split_online_stream
    from avalanche.benchmarks.utils import _make_taskaware_classification_dataset
    from avalanche.training import Naive
    from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin

    (x, y), (test_x, test_y) = (tensors(part, run.core.form) for part in (run.stream.arrivals, run._truth.test))
    data = _make_taskaware_classification_dataset(TensorDataset(x, y), targets=y.tolist(), task_labels=0)
    model, device = build_model("mlp", (1, 28, 28), 10, 1), run.core.engine.device
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr, fused=True),
        train_mb_size=10,
        plugins=[ReplayPlugin(300, storage_policy=policy)],
        evaluator=EvaluationPlugin(),
        device=device,
    )
    start = time.perf_counter()
    for experience in split_online_stream(
        benchmark_from_datasets(train=[data]).train_stream, experience_size, shuffle=False
    ):
        strategy.train(experience, num_workers=0)
    seconds = time.perf_counter() - start

    truth = {picture.numpy().tobytes(): label for picture, label in zip(x, run._truth.labels, strict=True)}
    purity = np.mean([truth[picture.numpy().tobytes()] == int(label) for picture, label, _ in policy.buffer])
    return 100 * (model(test_x.to(device)).argmax(1).cpu() == test_y).float().mean().item(), 100 * purity, seconds


def test_crs_beside_avalanches_online_replay(note):
    from avalanche.training.storage_policy import ReservoirSamplingBuffer

    result = (run := our_run()).run()
    accuracy, _, seconds = in_avalanche(run, ReservoirSamplingBuffer(300), 10, run.core.method.settings.lr)
    note(f"crs: {result.accuracy:.1f}% in {result.train_seconds:.1f} s; Avalanche: {accuracy:.1f}% in {seconds:.1f} s")
    assert result.steps == 6000


def test_our_policy_beside_avalanches_class_balanced_buffer(note):
    from avalanche.training.storage_policy import ClassBalancedBuffer

    from nlcl_fast.adapters.avalanche import SamplerPolicy

    for policy in SamplerPolicy(300), ClassBalancedBuffer(300):
        accuracy, purity, seconds = in_avalanche(our_run(), policy, 500, 0.01)
        note(f"{type(policy).__name__}: {accuracy:.1f}%, with a purity of {purity:.1f}%, in {seconds:.1f} s")
        assert len(policy.buffer) == 300
