"""What the losses that find their slopes in the forward pass have in common."""

import pytest
import torch

from nlcl_fast import ops
from tests.ops.calls import typical_calls
from tests.targets import reference

each_loss = pytest.mark.parametrize("name", ["soft_label_loss", "sift_loss"])


@each_loss
@pytest.mark.parametrize(
    ("rows", "classes", "reduction", "weight"),
    [(13, 10, "mean", 1), (13, 10, "mean", 3), (13, 10, "sum", 1), (70, 100, "sum", -2), (70, 100, "mean", 1)],
)
def test_a_reduced_loss_passes_on_its_weight(kernel, name, rows, classes, reduction, weight):
    op, (logits, *rest) = typical_calls(torch.float32, rows, classes)[name]
    logits.requires_grad_()
    losses = [run(op, logits, *rest, reduction=reduction) for run in (kernel, reference)]
    torch.testing.assert_close(*[(loss, *torch.autograd.grad(weight * loss, logits)) for loss in losses])
    torch.testing.assert_close(kernel(op, logits.detach(), *rest, reduction=reduction), losses[1])


@each_loss
def test_each_pass_through_a_retained_graph_has_its_own_gradient(kernel, name):
    op, (logits, *rest) = typical_calls()[name]
    loss = kernel(op, logits.requires_grad_(), *rest)
    twice, thrice = (torch.autograd.grad(weight * loss, logits, retain_graph=True)[0] for weight in (2, 3))
    torch.testing.assert_close(twice / 2, thrice / 3)


def test_scaling_declares_what_it_changes(kernel):
    if kernel.backend == "reference":
        pytest.skip("the reference scales nothing")
    args = torch.randn(5, 10, device=kernel.device), torch.randn(5, device=kernel.device), kernel.backend
    torch.library.opcheck(torch.ops.nlcl_fast.scale_rows.default, args, test_utils=("test_schema", "test_faketensor"))


def test_a_loss_scale_saves_small_gradients_in_float16(kernel):
    logits = torch.tensor([[0, -9]] * 4096, dtype=torch.float16, requires_grad=True)
    loss = kernel(ops.soft_label_loss, logits, torch.tensor([[1.0, 0]] * 4096))
    (gradient,) = torch.autograd.grad(4096 * loss, logits)
    torch.testing.assert_close(gradient[:, 1], logits.softmax(1)[:, 1], rtol=2e-3, atol=0)
