import gc

import pytest
import torch

from nlcl_fast.engine import Engine, Graphed
from nlcl_fast.engine.graph import REHEARSALS
from tests.tape import HostAccess, Tape, TapeRecorder, treat_cpu_as_device


def counting_step(device):
    total, python_calls = torch.zeros((), device=device), []

    def step(x, factor):
        python_calls.append(factor)
        return total.add_(x.sum() * factor) * 1

    return step, python_calls


def test_each_call_counts_once_and_recurring_ones_are_replayed(device):
    step, python_calls = counting_step(device)
    graphed = Graphed(step, Engine(device).recorder or TapeRecorder())
    expected = 0
    for value, rows, factor in [(n, 4, 1) for n in range(10)] + [(1, 3, 1), (1, 4, 5), (7, 4, 1)]:
        expected += value * rows * factor
        assert graphed(torch.full((rows,), float(value), device=device), factor).item() == expected
    assert len(python_calls) == REHEARSALS + 1 + 2


def test_a_step_that_waits_for_the_device_stays_eager(device):
    recorder = Engine(device).recorder or TapeRecorder()
    if device == "cpu":
        recorder.rehearse = lambda call: (call(), False)
    graphed = Graphed(lambda x: x.sum().item(), recorder)
    assert [graphed(torch.tensor([n], device=device)) for n in range(8)] == list(range(8))


@pytest.mark.gpu
def test_an_abandoned_graph_is_not_collected_during_a_capture():
    x = torch.ones(1, device="cuda")
    old = [Engine("cuda").recorder.capture(x.neg)]

    def step():
        cycle = [old.pop()]
        cycle.append(cycle)
        del cycle
        enough_to_start_a_collection = [[] for _ in range(100_000)]
        return x * len(enough_to_start_a_collection)

    assert Engine("cuda").recorder.capture(step)[0].item() == 100_000
    assert gc.isenabled()


@pytest.mark.parametrize(
    "read",
    [torch.Tensor.item, bool, torch.nonzero, lambda x: x.tolist(), lambda x: x[x > 0], lambda _: torch.tensor([1])],
)
def test_the_tape_catches_host_access(monkeypatch, read):
    treat_cpu_as_device(monkeypatch)
    x = torch.ones(1)
    with pytest.raises(HostAccess), Tape():
        read(x)
