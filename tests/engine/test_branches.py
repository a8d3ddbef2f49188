import gc
from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch

from nlcl_fast import branches
from nlcl_fast.engine import SGD, Engine, Muon, split_hidden, together
from nlcl_fast.engine.convolutions import WeightsAside
from nlcl_fast.models import build_model
from nlcl_fast.models.layers import Convolution
from tests.tape import fake_streams


@pytest.fixture
def side(device, monkeypatch):
    if device == "cpu":
        fake_streams(monkeypatch)
    return torch.cuda.Stream()


def test_weights_aside_change_no_first_or_second_derivative(device, side):
    model = build_model("compact", (3, 8, 8), 4, 0).to(device).double().requires_grad_()
    inputs = torch.randn(4, 3, 8, 8, device=device).double().requires_grad_()
    leaves = [inputs, *model.parameters()]

    def derivatives(mode):
        if device == "cuda":
            torch.cuda.synchronize()
        with mode:
            loss = model(inputs).sin().sum()
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        return first, torch.autograd.grad(sum(gradient.square().sum() for gradient in first), leaves)

    torch.testing.assert_close(derivatives(WeightsAside(side)), derivatives(nullcontext()))


@pytest.mark.parametrize(("channels", "size", "stride"), [(1, 3, 1), (3, 3, 1), (4, 3, 1), (3, 3, 2), (64, 1, 2)])
@pytest.mark.parametrize("shape", [(7, 10), (1, 1)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_a_convolution_recast_as_pointwise_is_the_same(device, side, channels, size, stride, shape, layout):
    """Small whole numbers leave nothing to round."""
    layer = Convolution(channels, 8, size, stride).to(device, memory_format=layout)
    layer.weight.detach().random_(-1, 2)
    inputs = torch.randint(-1, 2, (2, channels, *shape), device=device).float().contiguous(memory_format=layout)

    def result_and_gradient(mode):
        if device == "cuda":
            torch.cuda.synchronize()
        with torch.autocast(device, torch.bfloat16), mode:
            out = layer(inputs)
        return out, torch.autograd.grad(out, layer.weight, out.sign())

    torch.testing.assert_close(result_and_gradient(WeightsAside(side)), result_and_gradient(nullcontext()))


def test_results_come_in_the_order_of_the_calls(device):
    x = torch.zeros((), device=device)
    step = Engine(device).graphed(lambda x: torch.stack(together(*[lambda n=n: x + n for n in range(6)])))
    for first in range(6):
        assert step(x + first).tolist() == list(range(first, first + 6))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["resnet18", "resnet18-ntd", "preact-resnet18"])
@pytest.mark.parametrize("muon", [False, True])
def test_a_graph_with_branches_trains_exactly_as_one_stream_does(monkeypatch, name, muon):
    engine = Engine("cuda")
    first = engine.place(build_model(name, (3, 32, 32), 10, 0))
    batches = torch.randn(12, 16, 3, 32, 32, device="cuda")

    def trained(model, wrap):
        optimiser = SGD(model, 0.01, 0.9, 0)
        if muon:
            optimiser = Muon(split_hidden(model)[0], optimiser.lr, 0.1, engine.dtype)
            for parameter in split_hidden(model)[1]:
                parameter.requires_grad_(False)
        step = wrap(lambda x: engine.descend(engine.forward(model, x).float().sin().mean(), optimiser))
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            for batch in batches:
                step(batch.contiguous(memory_format=torch.channels_last))
        return model.state_dict()

    with monkeypatch.context() as patch, branches.branching_from(torch.cuda.current_stream()):
        patch.setattr(branches, "_stream", lambda parent, _lane: parent)
        eager = trained(deepcopy(first), lambda step: step)
    torch.testing.assert_close(trained(first, engine.graphed), eager, rtol=0, atol=0)


@pytest.mark.gpu
def test_engines_leave_no_workspaces_behind():
    def allocated_after_an_engine():
        step = Engine("cuda").graphed(lambda x: together(lambda: x @ x, lambda: x @ x))
        for _ in range(5):
            step(torch.ones(64, 64, device="cuda"))
        del step
        gc.collect()
        return torch.cuda.memory_allocated()

    assert allocated_after_an_engine() == allocated_after_an_engine()
