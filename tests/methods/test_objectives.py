"""Each loss for wrong labels, against a plain rendering of its formula."""

import math

import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div, one_hot

from nlcl_fast.engine import Engine
from nlcl_fast.methods import METHODS
from tests.methods.helpers import make_method

LABELS = torch.tensor([0, 1, 2, 2, 1, 0, 0, 2])


def staged(name, **settings):
    """A method with a spare output, and the arguments of its objective."""
    method = make_method(name, Engine("cpu", "float32"), model="mlp", classes=4, known=3, **settings)
    rows = method.memory.stage(LABELS, method.objective.arrive(LABELS))
    return method, (torch.randn(8, 3, 8, 8) * 5, LABELS, rows)


def test_every_memory_takes_every_loss_with_the_privileges_of_both():
    for host in "crs", "prs", "mir", "gdumb":
        privileges = {loss: METHODS[f"{host}+{loss}"].privileges for loss in ("l2r", "pencil", "sl", "jocor")}
        assert privileges == {"l2r": ("trusted labels",), "pencil": (), "sl": (), "jocor": ("noise rate",)}
        assert issubclass(METHODS[f"{host}+sl"], METHODS[host])


def test_sl_adds_reverse_cross_entropy():
    method, arguments = staged("crs+sl", ce_weight=6, reverse_weight=0.1)
    loss, logits = method.objective(*arguments)
    reverse = -(logits.softmax(1) * one_hot(LABELS, 4).clamp(min=1e-4).log()).sum(1).mean()
    torch.testing.assert_close(loss, 6 * cross_entropy(logits, LABELS) + 0.1 * reverse)


@pytest.mark.parametrize("epoch", [21, 22, 62])
def test_pencil_has_three_phases_and_learns_labels_in_the_second(epoch):
    method, arguments = staged("gdumb+pencil")
    table, start = method.memory.columns["label_logits"], torch.randn(8, 4)
    table[arguments[2]] = start
    method.objective.offline(epoch, 100)
    loss, logits = method.objective(*arguments)

    own = start[:, :3].clone().requires_grad_()
    p, q = logits[:, :3].softmax(1), own.softmax(1)
    divergence = (p * (p / q).log()).sum(1).mean() / 3
    whole = divergence + 0.4 * cross_entropy(q, LABELS) - 0.1 * (p * p.log()).sum(1).mean() / 3
    torch.testing.assert_close(loss, {21: cross_entropy(logits, LABELS), 22: whole, 62: divergence}[epoch])
    moved = own - (epoch == 22) * 4.7 * 8 * torch.autograd.grad(whole, own)[0]
    torch.testing.assert_close(table[arguments[2], :3], moved)


@pytest.mark.parametrize(("offered", "kept"), [(0, 8), (1250, 6), (9000, 4)])
def test_jocor_averages_the_smallest_joint_losses(offered, kept):
    method, arguments = staged("crs+jocor", noise_rate=0.5)
    method.objective.online(offered)
    a, b = (network(arguments[0])[:, :3].log_softmax(1) for network in method.predictor.children())
    assert not torch.allclose(a, b)
    both_ways = sum(kl_div(u, v, reduction="none", log_target=True).sum(1) for u, v in [(a, b), (b, a)])
    losses = 0.9 * cross_entropy(a, LABELS, reduction="none") + 0.9 * cross_entropy(b, LABELS, reduction="none")
    torch.testing.assert_close(method.objective(*arguments)[0], (losses + 0.1 * both_ways).sort().values[:kept].mean())
    first, second = (network(arguments[0]).softmax(1) for network in method.predictor.children())
    torch.testing.assert_close(method.predictor(arguments[0]) - math.log(2), ((first + second) / 2).log())


def test_l2r_weighs_by_agreement_with_the_trusted_gradient_of_seen_classes():
    method, arguments = staged("crs+l2r")
    method.objective._seen[2] = False
    samples, right = (
        part[method.objective._right < 2] for part in (method.objective._trusted, method.objective._right)
    )

    def gradient(loss):
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, method.model.parameters(), retain_graph=True)])

    wanted = gradient(cross_entropy(method.logits(method.views.inputs(samples)), right))
    losses = cross_entropy(method.logits(arguments[0]), LABELS, reduction="none")
    shares = torch.stack([gradient(loss) @ wanted for loss in losses]).clamp(min=0)
    assert 0 < shares.count_nonzero() < 8
    torch.testing.assert_close(gradient(method.objective(*arguments)[0]), gradient(losses @ shares / shares.sum()))
