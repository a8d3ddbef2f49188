import numpy as np
import pytest

from nlcl_fast.data.protocol import STREAMS, published_order
from nlcl_fast.errors import InputError
from nlcl_fast.runs.config import RunConfig, parse_noise
from nlcl_fast.runs.streams import make_stream
from tests.data.helpers import numbered_dataset


@pytest.mark.parametrize("name", STREAMS)
def test_a_named_stream_is_noise_and_then_the_published_tasks(name):
    config = RunConfig(data=name)
    classes = 100 if config.data == "cifar100" else 10
    stream, truth = make_stream(numbered_dataset(config.data, classes, 50), config)

    kind, rate = parse_noise(config.noise)
    order = published_order(config.data, kind)
    assert name == f"{config.data}-{kind}{rate * 100:.0f}"
    assert sorted(np.concatenate(order)) == list(range(classes))
    tasks = np.split(stream.arrivals.labels, np.cumsum(stream.task_sizes)[:-1])
    assert [set(task) for task in tasks] == [set(own) for own in order]
    assert (stream.arrivals.labels != truth.labels).mean() == pytest.approx(rate / 2 if kind == "asym" else rate)


def test_a_named_stream_brings_its_network_and_memory_unless_told_otherwise():
    assert (RunConfig(data="mnist-sym40").model, RunConfig(data="mnist-sym40").memory) == ("mlp", 300)
    assert RunConfig(data="mnist-sym40", method="nlocl").memory is None
    changed = RunConfig(data="CIFAR10-asym20", method="nlocl", memory=70, model="compact")
    assert (changed.data, changed.memory, changed.model) == ("cifar10", 70, "compact")


def test_an_order_that_was_never_published():
    with pytest.raises(InputError, match="no task order is published for digits with sym noise"):
        published_order("digits", "sym")
