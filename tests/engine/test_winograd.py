from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nlcl_fast import NTDSampler, ops
from nlcl_fast.engine import Engine
from tests.ops.helpers import KernelCalls

pytestmark = pytest.mark.skipif(not ops.backend_status()["cpp"].device_type, reason="the C++ kernels are not built")


class Theirs(nn.Module):
    """Three of its convolutions suit the kernel."""

    def __init__(self):
        super().__init__()
        self.suited = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU(True), nn.Conv2d(32, 16, 2, bias=False))
        unsuited = {"dilation": 2}, {"groups": 2}, {"padding": (1, 2)}, {"padding": "same"}, {"stride": 2}
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), *[nn.Conv2d(16, 16, 3, **options) for options in unsuited])
        self.last = nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect")

    def forward(self, x):
        features = self.last(checkpoint(self.suited, self.stem(x), use_reentrant=False))
        self.strides = features.stride()
        return features.mean((2, 3))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_foreign_module_gets_the_same_results_in_the_same_layout(layout):
    model, x = Theirs().to(memory_format=layout), torch.randn(16, 3, 32, 32)
    engine, twin = Engine("cpu", "float32", foreign=True), deepcopy(model)
    outputs = engine.forward(model, x), twin(x)
    gradients = [
        torch.autograd.grad(out.square().sum(), [*m.parameters()])
        for out, m in zip(outputs, (model, twin), strict=True)
    ]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    assert model.strides == twin.strides
    with KernelCalls() as seen:
        engine.infer(model, x)
    assert len(seen.calls) == 3


def test_a_sampler_scores_with_the_kernel():
    sampler = NTDSampler(Theirs(), 8)
    with KernelCalls() as seen:
        sampler.update(torch.randn(4, 3, 32, 32), torch.arange(4))
    assert [op for op, _ in seen.calls].count(torch.ops.nlcl_fast.convolve.default) == 3


def test_a_module_that_maps_or_errs_meets_pytorch_itself():
    engine, layer, x = Engine("cpu", "float32", foreign=True), nn.Conv2d(16, 16, 3), torch.randn(2, 8, 16, 16, 16)
    layer.forward = torch.vmap(layer.forward)
    assert engine.forward(layer, x).shape == (2, 8, 16, 14, 14)
    with pytest.raises(RuntimeError, match="to have 32 channels"):
        engine.forward(nn.Conv2d(32, 16, 3), x.flatten(0, 1))
