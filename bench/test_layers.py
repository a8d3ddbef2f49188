"""A network's layers, with channels last."""

from functools import partial

import pytest
import torch

from bench.rivals import against_reference
from nlcl_fast import ops

SECTION, GRAPHED = "Layers", True


def activations(shape, device):
    return torch.randn(shape).to(device, torch.bfloat16, memory_format=torch.channels_last).requires_grad_()


@pytest.mark.parametrize("shape", [(16, 16, 32, 32), (80, 128, 4, 4), (80, 64, 32, 32), (16, 64, 111, 111)])
def test_batch_norm(race, device, shape):
    features, state = activations(shape, device), [torch.ones(shape[1], device=device) for _ in range(4)]
    layer = partial(ops.batch_norm, relu=True, training=True)
    race(
        f"`batch_norm`, ReLU and gradient, bfloat16, {' × '.join(map(str, shape))}",
        *against_reference(layer, features, *state, upstream=torch.randn_like(features)),
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="it has no kernel for a GPU")
@pytest.mark.parametrize("shape", [(96, 32, 32, 32), (96, 128, 8, 8), (16, 32, 223, 223)])
def test_max_pool(race, device, shape):
    features = activations(shape, device)
    upstream = ops.max_pool(features).detach()
    race(
        f"`max_pool` and gradient, bfloat16, {' × '.join(map(str, shape))}",
        *against_reference(ops.max_pool, features, upstream=upstream),
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="it has no kernel for a GPU")
@pytest.mark.parametrize(
    ("shape", "filters", "size", "stride"),
    [
        ((80, 128, 7, 7), 128, 2, 1),
        ((16, 16, 32, 32), 16, 3, 1),
        ((16, 64, 32, 32), 64, 3, 1),
        ((16, 512, 4, 4), 512, 3, 1),
        ((16, 128, 16, 16), 256, 3, 2),
        ((5, 96, 55, 55), 96, 3, 1),
    ],
)
def test_convolve(race, shape, filters, size, stride):
    """Both have oneDNN's best layout, and `torch.compile` would call the same kernels as eager does."""
    tensors = [
        torch.randn(each).contiguous(memory_format=torch.channels_last).requires_grad_()
        for each in (shape, (filters, shape[1], size, size))
    ]
    layer = partial(ops.convolve, *tensors, size - 2, stride)
    upstream = layer().detach()

    def both_ways(backend):
        return lambda: torch.autograd.grad(layer(backend=backend), tensors, upstream)

    case = f"{' × '.join(map(str, shape))} by {filters} of {size}², stride {stride}"
    race(f"`convolve` and gradients, float32, {case}", both_ways("auto"), {"eager": both_ways("reference")})
