from copy import deepcopy

import pytest
import torch

from nlcl_fast.engine import Engine
from nlcl_fast.models import build_model


@pytest.mark.parametrize("real_rows", [1, 5])
@pytest.mark.parametrize("name", ["compact", "resnet32-ntd"])
def test_padding_changes_no_output_gradient_or_statistic(device, name, real_rows):
    engine = Engine(device, "float32")
    model = engine.place(build_model(name, (3, 8, 8), 4, 0)).double().requires_grad_()
    inputs = torch.randn(8, 3, 8, 8, device=device).double()
    inputs[real_rows:] += 50

    def outcome(model, *batch):
        logits = engine.forward(model, *batch)[:real_rows]
        gradients = torch.autograd.grad(logits.sin().sum(), list(model.parameters()))
        return logits, gradients, [buffer for buffer in model.buffers() if buffer.is_floating_point()]

    padded = outcome(deepcopy(model), inputs, torch.arange(8, device=device) < real_rows)
    torch.testing.assert_close(padded, outcome(model, inputs[:real_rows]))
