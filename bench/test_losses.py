import pytest
import torch
from torch.nn.functional import cross_entropy

from nlcl_fast import ops

BACKENDS = ["auto", "reference"]
sizes = pytest.mark.parametrize(("rows", "classes"), [(64, 10), (4099, 1000)])


@pytest.fixture
def batch(device, rows, classes):
    return torch.randn(rows, classes, device=device), torch.randint(classes, (rows,), device=device)


def both_ways(loss, logits):
    return lambda: torch.autograd.grad(loss(), logits)


@sizes
@pytest.mark.parametrize("backend", BACKENDS)
def test_masked_mse(timed, device, batch, rows, classes, backend):
    seen = torch.rand(classes, device=device) < 0.5
    timed(f"`masked_mse`, {rows} × {classes}", backend, lambda: ops.masked_mse(*batch, seen, backend=backend))


@sizes
@pytest.mark.parametrize("backend", [*BACKENDS, "PyTorch"])
def test_tta_loss(timed, batch, rows, classes, backend):
    logits, labels = batch[0].repeat(5, 1, 1), batch[1]

    def call():
        if backend == "PyTorch":
            return cross_entropy(logits.flatten(0, 1), labels.repeat(5), reduction="none").view(5, -1).mean(0)
        return ops.tta_loss(logits, labels, backend=backend)

    timed(f"`tta_loss`, 5 × {rows} × {classes}", backend, call)


@sizes
@pytest.mark.parametrize("backend", [*BACKENDS, "PyTorch"])
def test_soft_label_loss(timed, batch, rows, classes, backend):
    targets, logits = batch[0].flip(1).softmax(1), batch[0].requires_grad_()

    def loss():
        return (
            cross_entropy(logits, targets)
            if backend == "PyTorch"
            else ops.soft_label_loss(logits, targets, backend=backend)
        )

    timed(f"`soft_label_loss` and gradient, {rows} × {classes}", backend, both_ways(loss, logits))


@sizes
@pytest.mark.parametrize("backend", BACKENDS)
def test_sift_loss(timed, device, batch, rows, classes, backend):
    prior = torch.rand(classes, device=device) + 0.1
    args = batch[0].requires_grad_(), batch[1], prior, ops.noise_matrix(0.6, prior, 0.5)
    call = both_ways(lambda: ops.sift_loss(*args, flatten=0.2, backend=backend), args[0])
    timed(f"`sift_loss` and gradient, {rows} × {classes}", backend, call)
