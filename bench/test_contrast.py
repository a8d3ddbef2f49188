"""The contrastive losses, forward and backward, on features 128 wide."""

from functools import partial

import pytest
import torch
from lightly.loss import NTXentLoss
from pytorch_metric_learning import losses as metric_learning

from bench import rivals
from bench.rivals import with_gradient
from nlcl_fast import ops

SECTION, GRAPHED = "Contrastive losses", True
WIDTH, TEMPERATURE = 128, 0.1
LARGEST = 16_384 if torch.cuda.is_available() else 4098


def contenders(op, plain, arguments, libraries):
    """Each of the `libraries` takes the first argument alone."""
    forms = {"eager": plain, "`torch.compile`": torch.compile(plain, dynamic=False)}
    arguments[0].requires_grad_()
    return with_gradient(op, *arguments, TEMPERATURE), {
        **{name: with_gradient(loss, *arguments, TEMPERATURE) for name, loss in forms.items()},
        **{name: with_gradient(loss, arguments[0]) for name, loss in libraries.items()},
    }


@pytest.mark.parametrize("rows", [128, 1002, LARGEST])
def test_supcon_loss(race, device, rows):
    features, labels = torch.randn(rows, WIDTH, device=device), torch.randint(10, (rows,), device=device)
    pairwise = NTXentLoss(TEMPERATURE)  # The case of one positive for each row, which is the same work.
    libraries = {
        "pytorch-metric-learning": partial(metric_learning.SupConLoss(TEMPERATURE), labels=labels),
        "lightly": lambda features: pairwise(*features.chunk(2)),
    }
    race(f"`supcon_loss`, {rows:,}", *contenders(ops.supcon_loss, rivals.supcon, (features, labels), libraries))


@pytest.mark.parametrize(("rows", "classes"), [(128, 10), (LARGEST, 1000), (1001, 10_000)])
def test_prototype_loss(race, device, rows, classes):
    features, prototypes = torch.randn(rows, WIDTH, device=device), torch.randn(classes, WIDTH, device=device)
    labels = torch.randint(classes, (rows,), device=device)
    library = metric_learning.NormalizedSoftmaxLoss(classes, WIDTH, TEMPERATURE).to(device).requires_grad_(False)
    libraries, arguments = {"pytorch-metric-learning": partial(library, labels=labels)}, (features, prototypes, labels)
    race(
        f"`prototype_loss`, {rows:,} × {classes:,}",
        *contenders(ops.prototype_loss, rivals.prototype, arguments, libraries),
    )


@pytest.mark.parametrize(("rows", "length"), [(128, 1024), (128, 65_536), (LARGEST, 8192)])
def test_queue_loss(race, device, rows, length):
    arguments = [torch.randn(count, WIDTH, device=device) for count in (rows, rows, length)]
    libraries = {"lightly": partial(NTXentLoss(TEMPERATURE, (length, WIDTH)).to(device), out1=arguments[1])}
    race(f"`queue_loss`, {rows:,} × {length:,}", *contenders(ops.queue_loss, rivals.queue, arguments, libraries))
