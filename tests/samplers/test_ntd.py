from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from nlcl_fast import NTDSampler
from nlcl_fast.samplers.ntd import default_views
from tests.ops.test_balanced_evict import one_at_a_time


class Viewing(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(len(x), -1))


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(144, 3)
    )


def test_equals_the_algorithm_done_one_sample_at_a_time(device):
    model = nn.Linear(4, 3, device=device)
    sampler, memory = NTDSampler(model, 12), []
    for _ in range(15):
        x, y = torch.randn(5, 4, device=device), torch.randint(3, (5,), device=device)
        sampler.update(x, y)
        memory += zip(y.tolist(), cross_entropy(model(x), y, reduction="none").tolist(), x[:, 0].tolist(), strict=True)
        keep = one_at_a_time([row[0] for row in memory], [row[1] for row in memory], 12)
        memory = [row for row, kept in zip(memory, keep, strict=True) if kept]
        assert sorted(sampler.sample(12)[0][:, 0].tolist()) == sorted(row[2] for row in memory)


def test_wrong_labels_are_sifted_out():
    sampler = NTDSampler(nn.Identity(), 30)
    for _ in range(30):
        truth = torch.randint(3, (10,))
        sampler.update(torch.eye(3)[truth], torch.where(torch.rand(10) < 0.4, (truth + 1) % 3, truth))
    x, y = sampler.sample(30)
    assert torch.equal(x.argmax(1), y)


def test_the_model_is_left_as_it_was(device):
    model = small_network().to(device)
    model[3].eval()
    before, random_state = deepcopy(model.state_dict()), torch.get_rng_state()
    sampler = NTDSampler(model, 4)
    sampler.update(torch.ones(6, 3, 8, 8), torch.arange(6) % 3)
    with pytest.raises(RuntimeError):
        NTDSampler(model, 4).update(torch.ones(6, 3, 9, 9), torch.arange(6) % 3)
    assert [layer.training for layer in model] == [True, True, True, False, True, True]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(random_state, torch.get_rng_state())


def test_training_still_gets_gradients_after_scoring_under_autocast(device):
    model, x, y = nn.Linear(4, 3, device=device), torch.randn(6, 4, device=device), torch.arange(6, device=device) % 3
    with torch.autocast(device, torch.bfloat16):
        NTDSampler(model, 4).update(x, y)
        cross_entropy(model(x), y).backward()
    assert model.weight.grad.any()


def test_nan_is_evicted_first():
    sampler = NTDSampler(nn.Identity(), 3)
    sampler.update(torch.tensor([[0, 1], [0, 2], [0, torch.nan], [0, 3]]), torch.tensor([0, 0, 1, 0]))
    assert sampler.labels.tolist() == [0, 0, 0]


def test_a_label_beyond_the_model_is_refused():
    sampler = NTDSampler(nn.Linear(4, 3), 3)
    with pytest.raises(ValueError, match="between 0 and 2, but found 3"):
        sampler.update(torch.ones(2, 4), torch.tensor([0, 3]))
    assert len(sampler) == 0


@pytest.mark.parametrize(("rescore", "expected"), [(False, [4, 4, 12, 4, 4]), (True, [4, 4, 12, 12, 12])])
def test_how_often_samples_are_scored(rescore, expected):
    model, scored = nn.Linear(4, 3), []
    model.register_forward_hook(lambda _module, inputs, _output: scored.append(scored.pop() + len(inputs[0])))
    sampler = NTDSampler(model, 8, rescore=rescore)
    for _ in expected:
        scored.append(0)
        sampler.update(torch.randn(4, 4), torch.arange(4) % 3)
    assert scored == expected


def test_the_first_eviction_uses_the_current_model():
    model = nn.Linear(1, 2, bias=False)
    sampler = NTDSampler(model, 2)
    for x, weight in ([[1.0], [2.0]], [[1.0], [0]]), ([[1.5]], [[-1.0], [0]]):
        model.weight.data = torch.tensor(weight)
        sampler.update(torch.tensor(x), [0] * len(x))
    assert sorted(sampler.sample(2)[0].flatten().tolist()) == [1, 1.5]


@pytest.mark.parametrize(
    "views", [lambda x: torch.stack([x, 3 * x]), lambda x: [x, 3 * x], [lambda x: x, lambda x: 3 * x]]
)
@pytest.mark.parametrize("mean_logits", [False, True])
def test_own_views_and_both_scores(views, mean_logits):
    x, y = torch.randn(70, 3), torch.randint(3, (70,))
    sampler = NTDSampler(nn.Identity(), 70, views=views, mean_logits=mean_logits)
    sampler.update(x, y)
    losses = [cross_entropy(factor * x, y, reduction="none") for factor in ((2, 2) if mean_logits else (1, 3))]
    torch.testing.assert_close(sampler.state_dict()["scores"], sum(losses) / 2)


def test_bytes_are_stored_and_transformed_for_a_model_that_needs_contiguous_input():
    x = torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8)
    sampler = NTDSampler(Viewing(192, 3), 4, transform=lambda batch: batch.floor_divide_(2) / 128)
    sampler.update(x.clone(), torch.arange(4) % 3)
    assert torch.equal(sampler.state_dict()["samples"], x)


def test_default_views_are_crops_resized_back():
    ramp = torch.arange(16.0).expand(1, 1, 16, 16)
    views = default_views(ramp)
    assert views.shape == (5, 1, 1, 16, 16)
    assert views.mean((1, 2, 3, 4)).tolist() == pytest.approx([5.5, 9.5, 5.5, 9.5, 7.5], abs=0.01)
    assert torch.equal(default_views(ramp.byte()), views.round().byte())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": nn.Flatten(0)}, "must return logits"),
        ({"model": nn.Identity(), "views": lambda x: x}, "views must give"),
    ],
)
def test_a_wrong_model_or_view_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        NTDSampler(**options).update(torch.ones(2, 3), [0, 1])


def test_graphed_scoring_follows_a_changing_model(device):
    model = small_network().to(device)
    samplers = NTDSampler(model, 40), NTDSampler(model, 40, graph=True)
    for _ in range(12):
        x, y = torch.randn(8, 3, 8, 8, device=device), torch.randint(3, (8,))
        model[5].weight.data.normal_(std=0.1)
        for sampler in samplers:
            sampler.update(x, y)
    torch.testing.assert_close(*(sampler.state_dict() for sampler in samplers))
