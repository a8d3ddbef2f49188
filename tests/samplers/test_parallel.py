from pathlib import Path

import pytest
import torch
from torch import nn

from nlcl_fast import ABSSampler, MIRSampler, NLOCLSampler, NTDSampler, PuriDivERSampler, RainbowSampler
from tests.commands import on_loopback_only


def test_two_processes_keep_the_memory_of_one():
    launch = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29500"
    done = on_loopback_only(*launch, Path(__file__).with_name("two_processes.py"))
    assert (done.returncode, done.stdout.count("agreed")) == (0, 2), done.stderr


@pytest.mark.parametrize(
    "sampler_type", [NTDSampler, NLOCLSampler, PuriDivERSampler, RainbowSampler, ABSSampler, MIRSampler]
)
def test_a_compiled_model_under_autocast(sampler_type, device):
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4)).to(device)
    compiled, plain = (sampler_type(each, 12) for each in (torch.compile(model, backend="eager"), model))
    with torch.autocast(device, torch.bfloat16):
        for x in torch.randn(4, 16, 6, device=device):
            for sampler in compiled, plain:
                sampler.update(x, x[:, :4].argmax(1))
        model(x).sum().backward()
    torch.testing.assert_close(compiled.take(), plain.take())
    assert all(parameter.grad is not None for parameter in model.parameters())
