"""The layers between convolutions, with channels last."""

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
