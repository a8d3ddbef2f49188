import subprocess
import sys
from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

from nlcl_fast.engine import SGD, Adam, Engine, MovingAverage, Muon, split_hidden
from nlcl_fast.engine.muon import orthogonalise
from nlcl_fast.errors import InputError
from nlcl_fast.models import build_model


def by_singular_values(matrix):
    """Newton-Schulz is a polynomial of each singular value."""
    u, s, v = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(4):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return u * s @ v


def test_wide_and_tall_matrices_of_any_scale_are_orthogonalised_together():
    stacks = torch.randn(2, 8, 20), 1e-4 * torch.randn(1, 30, 8), 1e4 * torch.randn(3, 8, 8)
    expected = [torch.stack([by_singular_values(matrix) for matrix in stack]) for stack in stacks]
    torch.testing.assert_close(orthogonalise(*stacks), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("rank", [1, 3, 64])
def test_orthogonalisation_is_stable_in_bfloat16(rank):
    matrices = torch.randn(20, 64, rank) @ torch.randn(20, rank, 300)
    largest = torch.linalg.matrix_norm(orthogonalise(matrices.bfloat16())[0].float(), 2)
    assert 0.6 < largest.min() <= largest.max() < 1.3


def test_a_zero_gradient_stays_zero():
    assert not orthogonalise(torch.zeros(1, 3, 4).bfloat16())[0].any()


def test_muon_follows_its_formula_in_any_memory_format():
    weights = [nn.Parameter(torch.randn(4, 3, 3, 3).to(memory_format=torch.channels_last)) for _ in range(2)]
    weights += [nn.Parameter(torch.randn(5, 6)), nn.Parameter(torch.randn(4, 3, 1, 1))]
    expected, averages = [w.detach().clone() for w in weights], [0] * len(weights)
    muon = Muon(weights, lr=torch.tensor(0.1), weight_decay=0.5, dtype=torch.float32)
    for _ in range(3):
        for i, weight in enumerate(weights):
            weight.grad = torch.randn_like(weight)
            averages[i] = 0.95 * averages[i] + 0.05 * weight.grad
            update = by_singular_values((0.05 * weight.grad + 0.95 * averages[i]).flatten(1))
            expected[i] = 0.95 * expected[i] - 0.1 * update.view(weight.shape)
        muon.step()
    torch.testing.assert_close([w.detach() for w in weights], expected, atol=1e-4, rtol=0)


def test_muon_orthogonalises_a_large_linear_layer_in_blocks():
    weight = nn.Parameter(torch.zeros(128, 70))
    weight.grad = torch.randn(128, 70)
    Muon([weight], torch.tensor(1.0), 0, torch.float32).step()
    expected = torch.cat([by_singular_values(block) for block in weight.grad.chunk(2)])
    torch.testing.assert_close(-weight.detach(), expected, atol=1e-3, rtol=0)


def test_muon_takes_the_hidden_weights_only():
    mlp, resnet = (build_model(name, (3, 8, 8), 10, 0) for name in ("mlp", "resnet18"))
    assert [tuple(w.shape) for w in split_hidden(mlp)[0]] == [(512, 192), (512, 512)]
    hidden, others = split_hidden(resnet)
    assert len(hidden) == 19
    assert [tuple(w.shape) for w in others if w.dim() > 1] == [(64, 3, 3, 3), (10, 512)]


def test_the_average_trails_weights_and_statistics():
    student = Engine("cpu").place(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)))
    before = deepcopy(student.state_dict())
    average = MovingAverage(student)
    torch.testing.assert_close(student.state_dict(), before)
    Engine.descend(student(torch.randn(2, 3, 5, 5)).exp().sum(), torch.optim.SGD(student.parameters(), 0.1))
    average.update(torch.tensor(0.25))
    for name, value in student.state_dict().items():
        if value.is_floating_point():
            torch.testing.assert_close(average.model.state_dict()[name], before[name].lerp(value, 0.25))
    assert not average.model.training
    assert student[0].weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("make_ours", "make_theirs"),
    [
        (
            partial(SGD, momentum=0.9, weight_decay=0.1, nesterov=True),
            partial(torch.optim.SGD, momentum=0.9, weight_decay=0.1, nesterov=True),
        ),
        (partial(SGD, momentum=0, weight_decay=0), torch.optim.SGD),
        (lambda model, lr: Adam(model.parameters(), lr, 0.1), partial(torch.optim.AdamW, weight_decay=0.1)),
    ],
)
def test_after_forgetting_momentum_an_optimiser_equals_a_new_one_of_pytorchs(device, make_ours, make_theirs):
    ours = Engine(device).place(nn.Sequential(nn.Conv2d(3, 4, 2), nn.Conv2d(4, 2, 1)))
    ours.unreached = nn.Parameter(torch.ones(2, device=device))
    theirs, x, optimiser = deepcopy(ours), torch.randn(4, 3, 3, 3, device=device), make_ours(ours, 0.0)
    for lr in 0.1, 0.02:
        optimiser.forget_momentum()
        optimiser.set_lr(lr)
        fresh = make_theirs(theirs.parameters(), lr)
        for _ in range(3):
            Engine.descend(ours(x).square().mean(), optimiser)
            Engine.descend(theirs(x).square().mean(), fresh)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-4)


def test_learning_does_not_import_the_compiler():
    script = """
import sys, torch, nlcl_fast
for method in "sift", "crs":
    nlcl_fast.Learner(method=method, device="cpu").observe(torch.rand(40, 3, 8, 8), torch.arange(40) % 2)
assert "torch._dynamo" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_unknown_device_is_named():
    with pytest.raises(InputError, match="no device 'cuda:99' here; choose from auto, cpu"):
        Engine("cuda:99")
