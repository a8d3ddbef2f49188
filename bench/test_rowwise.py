"""Ops that treat each row of logits alone, and those that update a table. "eager" is the op's reference."""

from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy

from bench.rivals import against_reference, with_gradient
from bench.timing import as_graph, measure
from nlcl_fast import ops

SECTION, GRAPHED = "Row-wise ops", True
LARGE = [(16_384, 1000), (16_381, 10_000)] if torch.cuda.is_available() else [(4099, 1000), (257, 10_000)]
sizes = pytest.mark.parametrize(("rows", "classes"), [(16, 10), (64, 100), (16_384, 10), *LARGE])


@pytest.fixture
def batch(device, rows, classes):
    return torch.randn(rows, classes, device=device), torch.randint(classes, (rows,), device=device)


@sizes
def test_masked_mse(race, device, batch, rows, classes):
    seen = torch.rand(classes, device=device) < 0.5
    race(f"`masked_mse`, {rows:,} × {classes:,}", *against_reference(ops.masked_mse, *batch, seen))


@sizes
def test_tta_loss(race, batch, rows, classes):
    logits, labels = batch[0].repeat(5, 1, 1), batch[1]
    ours, rivals = against_reference(ops.tta_loss, logits, labels)
    rivals["`cross_entropy`"] = lambda: (
        cross_entropy(logits.flatten(0, 1), labels.repeat(5), reduction="none").view(5, -1).mean(0)
    )
    race(f"`tta_loss`, 5 × {rows:,} × {classes:,}", ours, rivals)


@sizes
def test_soft_label_loss(race, batch, rows, classes):
    arguments = batch[0].requires_grad_(), batch[0].detach().flip(1).softmax(1)
    ours, rivals = against_reference(ops.soft_label_loss, *arguments)
    rivals["`cross_entropy`"] = with_gradient(cross_entropy, *arguments)
    race(f"`soft_label_loss` and gradient, {rows:,} × {classes:,}", ours, rivals)


@sizes
def test_sift_loss(race, device, batch, rows, classes):
    prior = torch.rand(classes, device=device) + 0.1
    arguments = batch[0].requires_grad_(), batch[1], prior, ops.noise_matrix(0.6, prior, 0.5)
    contenders = against_reference(partial(ops.sift_loss, flatten=0.2), *arguments)
    race(f"`sift_loss` and gradient, {rows:,} × {classes:,}", *contenders)


class _Nothing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits):
        ctx.shape = logits.shape
        return logits.new_empty(())

    @staticmethod
    def backward(ctx, upstream):
        return upstream.new_empty(ctx.shape)


def test_the_least_that_a_gradient_costs(note, device):
    """No op that is written in Python can be quicker than one that does nothing."""
    logits = torch.randn(16, 10, device=device).requires_grad_()
    stock = with_gradient(cross_entropy, logits, logits.detach().softmax(1))
    times = measure({"nothing": with_gradient(_Nothing.apply, logits), "stock": stock}, False)
    nothing, stock = (1e6 * each["median"] for each in times.values())
    note(f"with its gradient, an op that does nothing takes {nothing:.0f} µs, and `cross_entropy` {stock:.0f} µs")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("rows", "classes"), [(163_840, 1000), (16_381, 10_000)])
def test_bandwidth(note, device, batch, rows, classes):
    """Each op must read or write the logits' size so many times. A copy does so twice."""
    (logits, labels), prior = batch, torch.ones(classes, device=device)
    other, learned, views = logits.softmax(1), logits.detach().requires_grad_(), logits.repeat(5, 1, 1)
    jobs = {
        "a copy": (2, partial(torch.empty_like(logits).copy_, logits)),
        "`masked_mse`": (1, partial(ops.masked_mse, logits, labels, prior > 0)),
        "`tta_loss`": (5, partial(ops.tta_loss, views, labels)),
        "`soft_label_loss`": (3, with_gradient(ops.soft_label_loss, learned, other)),
        "`sift_loss`": (2, with_gradient(ops.sift_loss, learned, labels, prior, ops.noise_matrix(0.6, prior))),
    }
    times = measure({name: as_graph(call) for name, (_, call) in jobs.items()}, False)
    rates = {name: passes * logits.nbytes / times[name]["median"] for name, (passes, _) in jobs.items()}
    peak = rates.pop("a copy")
    shares = ", ".join(f"{name} {rate / peak:.0%}" for name, rate in rates.items())
    note(f"of a copy's {peak / 1e12:.2f} TB/s, at {rows:,} × {classes:,}: {shares}")


@pytest.mark.parametrize("rows", [64, 4099])
@pytest.mark.parametrize("name", ["update_prototypes", "average_soft_labels", "queue_push"])
def test_updates(race, device, name, rows):
    with device:
        features, labels = torch.randn(rows, 128), torch.randint(10, (rows,))
        arguments = {
            "update_prototypes": (torch.randn(10, 128), features, labels, labels > 2),
            "average_soft_labels": (torch.rand(5000, 10), torch.randperm(5000)[:rows], torch.randn(rows, 10)),
            "queue_push": (torch.zeros(16 * rows, 128), torch.arange(16 * rows), torch.tensor(0), features, labels),
        }[name]
    # The prototypes' reference is a loop, which would take minutes to compile.
    race(
        f"`{name}`, {rows:,}", *against_reference(getattr(ops, name), *arguments, compiled=name != "update_prototypes")
    )
