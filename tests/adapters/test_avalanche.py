from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from tests.learner.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:no QP solver", "ignore:No loggers")


def test_inside_a_real_strategy_with_its_replay_plugin():
    pytest.importorskip("avalanche")
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import _make_taskaware_classification_dataset
    from avalanche.training import Naive
    from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin

    from nlcl_fast.adapters.avalanche import SamplerPolicy

    x, y, truth = map(torch.from_numpy, blobs(900, wrong=0.3))
    parts = [(y // 2 == task).nonzero()[:, 0] for task in (0, 1)]
    tasks = [
        _make_taskaware_classification_dataset(TensorDataset(x[rows], y[rows]), targets=y[rows].tolist(), task_labels=0)
        for rows in parts
    ]
    model, policy = nn.Linear(12, 4), SamplerPolicy(40)
    plugins = [ReplayPlugin(40, storage_policy=policy)]
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.02),
        train_mb_size=16,
        plugins=plugins,
        evaluator=EvaluationPlugin(),
    )
    for experience in benchmark_from_datasets(train=tasks).train_stream:
        strategy.train(experience, num_workers=0)
    assert (model(x).argmax(1) == truth).float().mean() > 0.85

    for size in 40, 8:
        policy.resize(strategy, size)
        held, labels = (torch.stack([torch.as_tensor(sample[at]) for sample in policy.buffer]) for at in (0, 1))
        rows = (held[:, None] == x).all(2).int().argmax(1)
        assert sorted(torch.cat(parts)[policy.sampler.column("ids")].tolist()) == sorted(rows.tolist())
        assert labels.bincount().tolist() == [size // 4] * 4
        assert (labels == truth[rows]).float().mean() > 0.8


def test_a_strategy_without_a_model_loads_no_sample():
    pytest.importorskip("avalanche")
    from avalanche.benchmarks.utils import _make_taskaware_classification_dataset

    from nlcl_fast.adapters.avalanche import SamplerPolicy

    y, loaded = torch.arange(300) // 250, []
    dataset = _make_taskaware_classification_dataset(
        TensorDataset(torch.zeros(300, 2), y), targets=y.tolist(), task_labels=0, transform=loaded.append
    )
    policy = SamplerPolicy(20, "balanced")
    policy.post_adapt(None, SimpleNamespace(dataset=dataset))
    policy.resize(None, 10)
    assert sorted(policy.buffer.targets) == [0] * 5 + [1] * 5
    assert not loaded
