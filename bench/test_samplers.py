"""A full memory of 500 float32 pictures of 32 × 32, and batches of 16."""

import pytest
import torch

from bench import rivals
from nlcl_fast import NLOCLSampler, NTDSampler, ReservoirSampler
from nlcl_fast.models import build_model
from nlcl_fast.ops import dispatch


@pytest.fixture
def batches(device, monkeypatch, contender):
    if contender == "reference":
        monkeypatch.setattr(dispatch, "resolve", lambda *_: "reference")
    x, y = torch.randn(64, 16, 3, 32, 32, device=device), torch.randint(10, (64, 16), device=device)
    return list(zip(x, y, strict=True))


def updater(memory, batches):
    def update():
        batches.append(batches.pop(0))
        memory.update(*batches[0])

    for _ in range(33):
        update()
    return update


@pytest.mark.parametrize("model_name", ["mlp", "compact", "resnet18"])
@pytest.mark.parametrize("contender", ["auto", "graph=True", "reference", "Python loop"])
def test_ntd_update(timed, device, batches, model_name, contender):
    if contender == "graph=True" and device.type != "cuda":
        pytest.skip("needs a GPU")
    model = build_model(model_name, (3, 32, 32), 10, 0).to(device)
    if contender == "Python loop":
        memory = rivals.ListMemory(model, 500)
    else:
        memory = NTDSampler(model, 500, graph=contender == "graph=True")
    timed(f"`NTDSampler.update`, {model_name}", contender, updater(memory, batches))


@pytest.mark.parametrize("contender", ["auto", "reference"])
def test_reservoir_update(timed, batches, contender):
    timed("`ReservoirSampler.update`", contender, updater(ReservoirSampler(500, balanced=True), batches))


@pytest.mark.parametrize("contender", ["auto", "reference"])
def test_nlocl_update(timed, device, batches, contender):
    model = build_model("mlp", (3, 32, 32), 10, 0).to(device)
    timed("`NLOCLSampler.update`, mlp", contender, updater(NLOCLSampler(model, 500), batches))


@pytest.mark.parametrize("contender", ["auto"])
def test_sample(timed, batches, contender):
    sampler = ReservoirSampler(500)
    updater(sampler, batches)
    timed("`sample(16)`", contender, lambda: sampler.sample(16))
