import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from nlcl_fast import ops
from tests.ops.helpers import SHAPES, assert_all_close, assert_close, logits_and_labels, losses_and_gradient, strided
from tests.targets import reference


def dense_noise(trust, presence, blend):
    classes = len(presence)
    plain = torch.full((classes, classes), (1 - trust) / (classes - 1)).fill_diagonal_(trust)
    weighted = plain * presence
    return plain.lerp(weighted / weighted.sum(1, keepdim=True), blend)


def arguments(rows, classes, dtype=torch.float32):
    prior, noise = torch.rand(classes).softmax(0), ops.noise_matrix(0.6, torch.rand(classes) + 0.01, 0.7)
    return *logits_and_labels(rows, classes, dtype), prior, noise


def look_alikes(rows, classes):
    return torch.randint(classes, (rows,)), torch.rand(rows)


def test_by_hand(target):
    # Truth (3/4, 1/4) gives labels (0.65, 0.35) at a trust of 0.8, and weighs 0.35 under the prior.
    logits, prior, noise = (
        torch.tensor([[3.0, 1]]).log(),
        torch.tensor([0.2, 0.8]),
        ops.noise_matrix(0.8, torch.ones(2)),
    )
    loss = target(ops.sift_loss, logits, torch.tensor([0]), prior, noise, flatten=0.2)
    assert loss.item() == pytest.approx(math.log(0.35 / 0.65) + 0.2 * (math.log(4 / 3) + math.log(4)) / 2, rel=1e-5)


def test_the_reference_is_the_dense_formula():
    (logits, labels), prior, presence = logits_and_labels(9, 7), torch.rand(7) + 0.01, torch.rand(7) + 0.01
    noise, dense = ops.noise_matrix(0.6, presence, 0.3), dense_noise(0.6, presence, 0.3)
    # The likelihood of a label, where labels come in the shares `prior`.
    expected = cross_entropy((logits.softmax(1) @ dense.T).log() + prior.log(), labels) + prior[labels].log().mean()
    assert_close(ops.true_shares(noise, prior), prior @ dense)
    assert_close(reference(ops.sift_loss, logits, labels, prior @ dense, noise), expected)
    assert_close(ops.noise_rows(noise, labels), dense[labels])


def test_a_look_alike_adds_to_its_samples_row(target):
    (logits, labels, prior, noise), (alike, weights) = arguments(9, 7), look_alikes(9, 7)
    rows, truth = ops.noise_rows(noise, labels) + weights[:, None] * torch.eye(7)[alike], logits.softmax(1)
    losses = target(ops.sift_loss, logits, labels, prior, noise, look_alikes=(alike, weights), reduction="none")
    assert_close(losses, (truth @ prior / (truth * rows).sum(1)).log())


@pytest.mark.parametrize(("rows", "classes"), SHAPES)
def test_parity(kernel, dtype, rows, classes):
    args = arguments(rows, classes, dtype)
    for alike in None, look_alikes(rows, classes):
        options = {"flatten": 0.2, "look_alikes": alike}
        assert_all_close(*(losses_and_gradient(run, ops.sift_loss, *args, **options) for run in (kernel, reference)))


def test_strided(kernel):
    args = arguments(37, 19)
    expected = losses_and_gradient(reference, ops.sift_loss, *args)
    assert_all_close(losses_and_gradient(kernel, ops.sift_loss, *map(strided, args)), expected)


def test_flattening_keeps_an_improbable_class_learnable(target):
    _, labels, prior, noise = arguments(1, 2)
    logits = torch.tensor([[30.0, -30]])
    without, flattened = (
        losses_and_gradient(target, ops.sift_loss, logits, labels, prior, noise, flatten=weight)[1]
        for weight in (0, 0.2)
    )
    assert without.abs().max() < 1e-6
    assert_close(flattened.abs(), torch.full((1, 2), 0.1))


def test_gradcheck():
    logits, *rest = arguments(3, 4, torch.float64)
    assert torch.autograd.gradcheck(lambda z: ops.sift_loss(z, *rest, flatten=0.2), logits.requires_grad_())


def test_spare_outputs_change_nothing(target):
    (logits, labels), prior = logits_and_labels(9, 5), torch.rand(5) + 0.1

    def with_spare(count):
        wide_prior = torch.nn.functional.pad(prior, (0, count))
        wide_logits = torch.nn.functional.pad(logits, (0, count), value=-torch.inf)
        noise = ops.noise_matrix(0.6, wide_prior, 0.5)
        return losses_and_gradient(target, ops.sift_loss, wide_logits, labels, wide_prior, noise, flatten=0.3)

    losses, gradient = with_spare(0)
    assert_all_close(with_spare(3), (losses, torch.nn.functional.pad(gradient, (0, 3))))
