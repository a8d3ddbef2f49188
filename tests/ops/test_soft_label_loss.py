import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from nlcl_fast import ops
from tests.ops.helpers import SHAPES, assert_all_close, assert_close, losses_and_gradient, strided
from tests.targets import reference


def test_by_hand(target):
    logits, targets = torch.tensor([[1.0, 3]]).log().requires_grad_(), torch.tensor([[0.5, 0.5]])
    loss = target(ops.soft_label_loss, logits, targets)
    loss.backward()
    assert loss.item() == pytest.approx((math.log(4) + math.log(4 / 3)) / 2)
    assert_close(logits.grad, torch.tensor([[-0.25, 0.25]]))


@pytest.mark.parametrize(("rows", "classes"), SHAPES)
def test_parity(kernel, dtype, rows, classes):
    args = (3 * torch.randn(rows, classes)).to(dtype), (torch.rand(rows, classes) / classes).to(dtype)
    assert_all_close(*(losses_and_gradient(run, ops.soft_label_loss, *args) for run in (kernel, reference)))


def test_a_transposed_view_with_a_broadcast_gradient(target):
    logits, targets = torch.randn(19, 37).T.requires_grad_(), strided(torch.rand(37, 19).softmax(1))
    plain = logits.detach().contiguous().requires_grad_()
    losses = target(ops.soft_label_loss, logits, targets, reduction="none")
    expected = cross_entropy(plain, targets, reduction="none")
    (losses.sum() + expected.sum()).backward()
    assert_close(losses, expected, 1e-5)
    assert_close(logits.grad, plain.grad, 1e-5)
    assert torch.equal(logits, plain)


def test_masked_classes_and_padding_rows(target):
    logits = torch.tensor([[0, 0, -math.inf], [1, 2, 3]])
    losses, gradient = losses_and_gradient(target, ops.soft_label_loss, logits, torch.tensor([[1.0, 0, 0], [0, 0, 0]]))
    assert_close(losses, torch.tensor([math.log(2), 0]))
    assert_close(gradient, torch.tensor([[0.5, -0.5, 0], [0, 0, 0]]))


def test_an_empty_side_adds_zero(target):
    logits = torch.randn(0, 3, requires_grad=True)
    loss = target(ops.soft_label_loss, logits, torch.rand(0, 3))
    loss.backward()
    assert loss.item() == 0
    assert logits.grad.shape == (0, 3)


def test_targets_get_their_gradient(target):
    logits, targets = torch.randn(4, 3, requires_grad=True), torch.rand(4, 3, requires_grad=True)
    losses = target(ops.soft_label_loss, logits, targets), cross_entropy(logits, targets)
    assert_all_close(*(torch.autograd.grad(loss, (logits, targets)) for loss in losses))


def test_second_derivatives(kernel):
    logits, targets = torch.randn(4, 3, requires_grad=True), torch.rand(4, 3)

    def curvature(run):
        (gradient,) = torch.autograd.grad(run(ops.soft_label_loss, logits, targets), logits, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), logits)

    assert_all_close(curvature(kernel), curvature(reference))


def test_gradcheck():
    inputs = [torch.rand(3, 4, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(ops.soft_label_loss, inputs)


@pytest.mark.gpu
def test_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 14 * 2**30:
        pytest.skip("needs 14 GiB of free GPU memory")
    logits = torch.randn(65_600, 32_768, dtype=torch.float16, device="cuda", requires_grad=True)
    targets = torch.rand_like(logits).div_(16_384)
    losses = ops.soft_label_loss(logits, targets, reduction="none", backend="triton")
    (1024 * losses).sum().backward()
    for rows in (slice(64), slice(-64, None)):
        plain = logits[rows].detach().float().requires_grad_()
        expected = cross_entropy(plain, targets[rows].float(), reduction="none")
        (1024 * expected).sum().backward()
        assert_close(losses[rows], expected, 1e-4)
        assert_close(logits.grad[rows], plain.grad.half())
