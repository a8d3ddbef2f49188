import pytest
import torch

from nlcl_fast import ReservoirSampler


def kept(seed, labels, **options):
    sampler = ReservoirSampler(10, seed=seed, **options)
    for x, y in zip(torch.arange(len(labels)).split(7), labels.split(7), strict=True):
        sampler.update(x, y)
    return sampler.sample(10)[0]


def test_every_sample_is_equally_likely_to_stay_whatever_its_class():
    labels = (torch.arange(40) >= 4).long()
    counts = torch.cat([kept(seed, labels) for seed in range(400)]).bincount()
    assert counts.tolist() == pytest.approx([100] * 40, abs=32)


def test_a_balanced_memory_is_uniform_within_each_class():
    labels = (torch.arange(40) % 4 == 0).long()
    counts = torch.cat([kept(seed, labels, balanced=True) for seed in range(300)]).bincount()
    assert counts.tolist() == pytest.approx(torch.where(labels == 1, 150, 50).tolist(), abs=30)


def test_labels_may_be_any_size():
    assert len(kept(0, torch.tensor([7, 10**15] * 10), balanced=True)) == 10


def test_the_global_random_state_is_not_used():
    state = torch.get_rng_state()
    assert torch.equal(kept(3, torch.arange(40)), kept(3, torch.arange(40)))
    assert torch.equal(state, torch.get_rng_state())
