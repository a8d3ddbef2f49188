"""The layers between convolutions, with channels last."""

from functools import partial

import pytest
import torch
from torch.nn.functional import max_pool2d

from bench.rivals import against_reference, with_gradient
from nlcl_fast import ops

SECTION = "Layers"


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


@pytest.mark.parametrize("shape", [(96, 32, 32, 32), (96, 128, 8, 8), (16, 32, 223, 223)])
def test_max_pool(race, device, shape):
    features = activations(shape, device)
    upstream, plain = ops.max_pool(features).detach(), partial(max_pool2d, kernel_size=2)
    rivals = {"eager": plain, "`torch.compile`": torch.compile(plain, dynamic=False)}
    race(
        f"`max_pool` and gradient, bfloat16, {' × '.join(map(str, shape))}",
        with_gradient(ops.max_pool, features, upstream=upstream),
        {name: with_gradient(pool, features, upstream=upstream) for name, pool in rivals.items()},
    )
