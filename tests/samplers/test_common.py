"""What every sampler promises."""

import io
import pickle
from functools import partial

import pytest
import torch
from torch import nn

from nlcl_fast import (
    ABSSampler,
    GreedySampler,
    MIRSampler,
    NTDSampler,
    PlausibleSampler,
    PRSSampler,
    PuriDivERSampler,
    RainbowSampler,
    ReservoirSampler,
)
from tests.tape import Tape, treat_cpu_as_device


class AnyShape(nn.Module):
    """Five logits from a sample of any shape and dtype."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(1, 5)
        self.head.weight.data, self.head.bias.data = torch.linspace(-1, 1, 5)[:, None], torch.zeros(5)

    def forward(self, x):
        return self.head(x.reshape(len(x), -1).float().mean(1, keepdim=True).sin())


def maker(name, device):
    model = AnyShape().to(device)
    sampler_type, options = {
        "ntd": (partial(NTDSampler, model), {}),
        "reservoir": (ReservoirSampler, {"balanced": True}),
        "plausible": (partial(PlausibleSampler, model), {}),
        "greedy": (GreedySampler, {}),
        "puridiver": (partial(PuriDivERSampler, model), {}),
        "prs": (PRSSampler, {"classes": 5}),
        "mir": (partial(MIRSampler, model), {}),
        "rainbow": (partial(RainbowSampler, model), {}),
        "abs": (partial(ABSSampler, model), {"share": 1}),
    }[name]
    return partial(sampler_type, device=device, **options)


BALANCED = "ntd", "reservoir", "plausible", "greedy", "puridiver"


@pytest.fixture(params=[*BALANCED, "prs", "mir", "rainbow", "abs"])
def make(request, device):
    return maker(request.param, device)


def feed(sampler, batches=5, size=7):
    generator = torch.Generator().manual_seed(batches)
    for _ in range(batches):
        sampler.update(torch.randn(size, 3, generator=generator), torch.randint(5, (size,), generator=generator))
    return sampler


@pytest.mark.parametrize("make", BALANCED, indirect=True)
@pytest.mark.parametrize("batch", [1, 7, 102])
def test_uneven_classes(make, batch):
    sampler = make(10)
    for y in torch.tensor([0] * 2 + [1] * 50 + [2] * 50).split(batch):
        sampler.update(torch.randn(len(y), 3), y)
        assert len(sampler) <= 10
    assert sampler.labels.bincount().tolist() == [2, 4, 4]


@pytest.mark.parametrize("make", BALANCED, indirect=True)
def test_more_classes_than_slots(make):
    sampler = make(3)
    for y in torch.arange(5).repeat_interleave(20).split(8):
        sampler.update(torch.randn(len(y), 3), y)
    assert len(sampler.labels.unique()) == 3


@pytest.mark.parametrize("shape", [(), (6,), (4, 9), (3, 8, 8), (8, 8, 3), (2, 3, 5, 5)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bfloat16, torch.float64], ids=str)
def test_samples_come_back_as_they_were_given(make, shape, dtype):
    x = torch.arange(12).view(12, *[1] * len(shape)).expand(12, *shape).to(dtype)
    sampler = make(8)
    sampler.update(x, torch.arange(12, dtype=torch.int32) % 5)
    xs, ys = (part.cpu() for part in sampler.sample(100))
    rows = xs.reshape(8, -1)[:, 0].long()
    assert len(rows.unique()) == 8
    torch.testing.assert_close((xs, ys), (x[rows], rows.int() % 5))


@pytest.mark.parametrize("make", ["ntd", "reservoir"], indirect=True)
def test_draws_are_uniform_over_what_is_held(make):
    sampler = make(50)
    sampler.update(torch.arange(10.0), torch.arange(10) % 5)
    counts = torch.cat([sampler.sample(3)[0] for _ in range(1000)]).long().bincount()
    assert counts.tolist() == pytest.approx([300] * 10, abs=55)


def test_arrays_lists_and_empty_batches(make):
    sampler = make(4)
    sampler.update(torch.empty(0, 3), torch.empty(0, dtype=torch.int64))
    assert not sampler
    with pytest.raises(ValueError, match="the memory is empty"):
        sampler.sample(1)
    sampler.update(torch.ones(2, 3).numpy(), [1, 2])
    assert sampler.labels.tolist() == [1, 2]


def test_the_memory_shares_nothing_with_the_caller(make):
    sampler, x = make(4), torch.ones(2, 3, requires_grad=True) * 1
    sampler.update(x, torch.tensor([0, 1]))
    for tensor in x.detach(), *sampler.sample(2), sampler.labels, sampler.state_dict()["samples"]:
        tensor.fill_(3)
    xs, ys = sampler.sample(2)
    assert not xs.requires_grad
    assert (xs == 1).all()
    assert sorted(ys.tolist()) == [0, 1]


def test_a_first_update_in_inference_mode(make):
    with torch.inference_mode():
        sampler = feed(make(9), 1)
    assert len(feed(sampler)) == 9


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.ones(2, 4), [0, 1], r"x must have shape \[batch, 3\], not \[2, 4\]"),
        (torch.ones(2, 3).double(), [0, 1], "x must have dtype torch.float32, not torch.float64"),
        (torch.ones(2, 3), [0], r"y must have shape \[2\], not \[1\]"),
        (torch.ones(2, 3), [[0], [1]], r"y must have shape \[2\], not \[2, 1\]"),
        (torch.ones(2, 3), [0.0, 1.0], "y must have dtype"),
        (torch.ones(2, 3), [0, -1], "labels must lie between 0 and .*, but found -1"),
        (torch.ones(2, 3), ["owl", "fox"], "y must be one tensor, array or list of numbers"),
        (torch.tensor(1.0), [0], "must be a batch"),
    ],
)
def test_a_refused_batch_changes_nothing(make, x, y, message):
    sampler = feed(make(8), 1)
    before = sampler.state_dict()
    with pytest.raises((TypeError, ValueError), match=message):
        sampler.update(x, y)
    torch.testing.assert_close(sampler.state_dict(), before)


def test_a_refused_first_batch_does_not_fix_the_shape(make):
    sampler = make(8)
    with pytest.raises(ValueError, match="found -1"):
        sampler.update(torch.ones(1, 9), [-1])
    assert len(feed(sampler)) == 8


def test_a_bad_label_on_the_device_is_dropped_and_reported_later(make, device, monkeypatch):
    if device == "cpu":
        treat_cpu_as_device(monkeypatch)
    sampler = make(8)
    sampler.update(torch.arange(3.0, device=device), torch.tensor([1, -4, 2], device=device))
    assert set(sampler.sample(8)[1].tolist()) == {1, 2}
    with pytest.raises(ValueError, match="dropped 1 sample"):
        len(sampler)
    assert sampler.labels.tolist() == [1, 2]


@pytest.mark.parametrize("capacity", [0, -1, 2.5, 10**12])
def test_a_bad_capacity(make, capacity):
    with pytest.raises(ValueError, match="capacity must be"):
        make(capacity)


@pytest.mark.parametrize("batches", [0, 1, 5])
def test_a_restored_sampler_continues_exactly(make, device, batches):
    original, restored, file = feed(make(10, seed=1), batches), feed(make(10, seed=2)), io.BytesIO()
    torch.save(original.state_dict(), file)
    file.seek(0)
    restored.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    outcomes = [(feed(sampler, 3).sample(4), sampler.state_dict()) for sampler in (original, restored)]
    # On a GPU, the order of some sums varies.
    torch.testing.assert_close(*outcomes, rtol=0, atol=0 if device == "cpu" else 1e-5)


def test_a_pickled_sampler_continues_exactly(make):
    original = feed(make(10))
    copy = pickle.loads(pickle.dumps(original))
    torch.testing.assert_close(feed(copy, 3).state_dict(), feed(original, 3).state_dict())


def test_a_refused_state_changes_nothing(make):
    sampler = feed(make(10))
    state = sampler.state_dict()
    for bad, message in [
        (feed(make(11)).state_dict(), "capacity 11, not 10"),
        ({}, "not a sampler's state"),
        (state | {"scores": state["scores"][:3]}, "scores must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            sampler.load_state_dict(bad)
    torch.testing.assert_close(sampler.state_dict(), state)


def test_nothing_waits_for_the_device(make, device, monkeypatch):
    sampler = make(20)
    x, y = torch.randn(8, 3, 8, 8, device=device), torch.randint(5, (8,), device=device)
    sampler.update(x, y)
    sampler.update(x, y)
    assert len(sampler) == 16
    treat_cpu_as_device(monkeypatch)
    with Tape():
        for _ in range(4):
            sampler.update(x, y)
            drawn = sampler.sample(12)
    assert drawn[0].shape == (12, 3, 8, 8)


@pytest.mark.parametrize("make", ["ntd", "reservoir"], indirect=True)
def test_work_and_memory_stop_growing(make, device):
    sampler = make(1000)
    x, y = torch.randn(10, 3, device=device), torch.arange(10, device=device) % 5

    def work_after(batches):
        for _ in range(batches):
            sampler.update(x, y)
        with Tape() as tape:
            sampler.update(x, y)
            sampler.sample(10)
        held = sum(tensor.nbytes for tensor in sampler.state_dict().values())
        return held, [(op, getattr(result, "shape", None)) for op, _, _, result in tape.entries]

    assert work_after(110) == work_after(390)


def test_extras_stay_with_their_samples(make):
    sampler, restored = make(9), make(9)
    for ids in torch.arange(40).split(7):
        sampler.update(ids.float(), ids % 5, ids=ids, logits=ids[:, None].expand(-1, 2).half())
    restored.load_state_dict(sampler.state_dict())
    x, y, logits, ids = restored.sample(9, "logits", "ids")
    torch.testing.assert_close((x, y, logits), (ids.float(), ids % 5, ids[:, None].expand(-1, 2).half()))
    for call, message in [
        (lambda: sampler.update(x, y, ids=ids), r"keeps the extras \['ids', 'logits'\], but this batch has \['ids'\]"),
        (lambda: sampler.update(x, y, ids=ids[:2], logits=logits), "ids must have shape"),
        (lambda: sampler.sample(1, "id"), "no extra called 'id'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
