import numpy as np
import pytest
import torch

from nlcl_fast.data.datasets import DATASETS, Dataset, Part
from nlcl_fast.data.protocol import STREAMS, published_order
from nlcl_fast.errors import InputError
from nlcl_fast.runs.config import RunConfig, parse_noise
from nlcl_fast.runs.experiment import make_stream


@pytest.mark.parametrize("name", STREAMS)
def test_a_named_stream_is_noise_and_then_the_published_tasks(name):
    config = RunConfig(data=name)
    classes = 100 if config.data == "cifar100" else 10
    part = Part(torch.zeros(classes * 50, 1, 1, 1, dtype=torch.uint8), np.arange(classes * 50) % classes)
    stream, truth = make_stream(Dataset(config.data, DATASETS[config.data], list(range(classes)), part, part), config)

    kind, rate = parse_noise(config.noise)
    order = published_order(config.data, kind)
    assert name == f"{config.data}-{kind}{rate * 100:.0f}"
    assert sorted(np.concatenate(order)) == list(range(classes))
    tasks = np.split(stream.labels, np.cumsum(stream.task_sizes)[:-1])
    assert [set(task) for task in tasks] == [set(own) for own in order]
    assert (stream.labels != truth.labels).mean() == pytest.approx(rate / 2 if kind == "asym" else rate)


def test_a_named_stream_brings_its_network_and_memory_unless_told_otherwise():
    assert (RunConfig(data="mnist-sym40").model, RunConfig(data="mnist-sym40").memory) == ("mlp", 300)
    assert RunConfig(data="mnist-sym40", method="nlocl").memory is None
    changed = RunConfig(data="CIFAR10-asym20", method="nlocl", memory=70, model="compact")
    assert (changed.data, changed.memory, changed.model) == ("cifar10", 70, "compact")


def test_an_order_that_was_never_published():
    with pytest.raises(InputError, match="no task order is published for digits with sym noise"):
        published_order("digits", "sym")
