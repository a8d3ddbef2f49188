"""The contrastive losses, forward and backward, on features 128 wide."""

from functools import partial

import pytest
import torch
from lightly.loss import NTXentLoss
from pytorch_metric_learning import losses as metric_learning

from bench import rivals
from nlcl_fast import ops

WIDTH, TEMPERATURE = 128, 0.1
CONTENDERS = ["auto", "reference", "PyTorch", "torch.compile", "pytorch-metric-learning", "lightly"]
LARGEST = 16_384 if torch.cuda.is_available() else 4098


@pytest.fixture
def race(timed, contender):
    def run(case, op, plain, args, libraries):
        contenders = {
            "auto": lambda: partial(op, *args, TEMPERATURE),
            "reference": lambda: partial(op, *args, TEMPERATURE, backend="reference"),
            "PyTorch": lambda: partial(plain, *args, TEMPERATURE),
            "torch.compile": lambda: partial(torch.compile(plain, dynamic=False), *args, TEMPERATURE),
            **libraries,
        }
        if contender not in contenders:
            pytest.skip("it has no such loss")
        loss, features = contenders[contender](), args[0].requires_grad_()
        timed(f"`{op.__name__}` and gradient, {case}", contender, lambda: torch.autograd.grad(loss(), features))

    return run


@pytest.mark.parametrize("rows", [128, 1000, LARGEST])
@pytest.mark.parametrize("contender", CONTENDERS)
def test_supcon_loss(race, device, rows):
    features, labels = torch.randn(rows, WIDTH, device=device), torch.randint(10, (rows,), device=device)
    # lightly has the case of one positive for each row, which is the same work.
    pairwise = NTXentLoss(TEMPERATURE)
    libraries = {
        "pytorch-metric-learning": lambda: partial(metric_learning.SupConLoss(TEMPERATURE), features, labels),
        "lightly": lambda: lambda: pairwise(*features.chunk(2)),
    }
    race(f"{rows}", ops.supcon_loss, rivals.supcon, (features, labels), libraries)


@pytest.mark.parametrize(("rows", "classes"), [(128, 10), (LARGEST, 1000)])
@pytest.mark.parametrize("contender", CONTENDERS)
def test_prototype_loss(race, device, rows, classes):
    features, prototypes = torch.randn(rows, WIDTH, device=device), torch.randn(classes, WIDTH, device=device)
    labels = torch.randint(classes, (rows,), device=device)
    library = metric_learning.NormalizedSoftmaxLoss(classes, WIDTH, TEMPERATURE).to(device).requires_grad_(False)
    libraries = {"pytorch-metric-learning": lambda: partial(library, features, labels)}
    race(f"{rows} × {classes}", ops.prototype_loss, rivals.prototype, (features, prototypes, labels), libraries)


@pytest.mark.parametrize(("rows", "length"), [(128, 1024), (128, 65_536), (LARGEST, 8192)])
@pytest.mark.parametrize("contender", CONTENDERS)
def test_queue_loss(race, device, rows, length):
    queries, keys, queue = (torch.randn(count, WIDTH, device=device) for count in (rows, rows, length))
    libraries = {"lightly": lambda: partial(NTXentLoss(TEMPERATURE, (length, WIDTH)).to(device), queries, keys)}
    race(f"{rows} × {length}", ops.queue_loss, rivals.queue, (queries, keys, queue), libraries)


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("name", ["update_prototypes", "average_soft_labels", "queue_push"])
def test_updates(timed, device, name, backend):
    with device:
        features, labels = torch.randn(64, WIDTH), torch.randint(10, (64,))
        args = {
            "update_prototypes": (torch.randn(10, WIDTH), features, labels, labels > 2),
            "average_soft_labels": (torch.rand(5000, 10), torch.randperm(5000)[:64], torch.randn(64, 10)),
            "queue_push": (torch.zeros(1024, WIDTH), torch.arange(1024), torch.tensor(0), features, labels),
        }[name]
    timed(f"`{name}`, 64", backend, lambda: getattr(ops, name)(*args, backend=backend))
