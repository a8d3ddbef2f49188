import pytest
import torch

from nlcl_fast import ops
from tests.targets import reference


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 1, 2, 2), (3, 5, 7, 9), (16, 32, 16, 16), (2, 700, 3, 2)])
def test_it_is_exact_with_ties_and_nan(cpp, dtype, shape):
    features = torch.randn(shape).round().masked_fill(torch.rand(shape) < 0.05, torch.nan)
    features = features.to(dtype, memory_format=torch.channels_last).requires_grad_()
    actual, expected = cpp(ops.max_pool, features), torch.nn.functional.max_pool2d(features, 2)
    upstream = torch.randn_like(expected)
    results = [(out, torch.autograd.grad(out, features, upstream)) for out in (actual, expected)]
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


def test_second_derivatives(cpp):
    features = torch.randn(4, 3, 4, 4, requires_grad=True)

    def curvature(run):
        (gradient,) = torch.autograd.grad(run(ops.max_pool, features).pow(3).sum(), features, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), features)

    torch.testing.assert_close(curvature(cpp), curvature(reference))


def test_refusals():
    with pytest.raises(ValueError, match="at least 2 × 2"):
        ops.max_pool(torch.ones(1, 1, 1, 4))
    with pytest.raises((ValueError, RuntimeError), match="triton"):
        ops.max_pool(torch.ones(1, 1, 2, 2), backend="triton")
