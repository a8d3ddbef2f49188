"""Samples are their own logits here, so that each one's loss is plain to see."""

import pytest
import torch
from torch import nn

from nlcl_fast import NLOCLSampler, NTDSampler
from tests.tape import Tape, treat_cpu_as_device


def margins(*values, device="cpu"):
    """Samples labelled 0, whose loss falls as the margin grows."""
    x = torch.tensor([[value, 0.0] for value in values], device=device)
    return x, torch.zeros(len(x), dtype=torch.int64, device=device)


def held(part):
    return sorted(part.sample(1000)[0][:, 0].tolist())


def feed(sampler, batches, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for _ in range(batches):
        sampler.update(torch.randn(12, 4, generator=generator), torch.randint(4, (12,), generator=generator))
    return sampler


def test_the_surest_of_each_side_are_kept(device):
    sampler = NLOCLSampler(nn.Identity(), keep_clean=2, keep_noisy=1)
    sampler.update(*margins(3, -2, 5, 4, -4, 2, device=device))
    assert sampler.last_clean.tolist() == [True, False, True, True, False, True]
    assert (held(sampler), held(sampler.clean), held(sampler.noisy)) == ([4, 5], [4, 5], [-4])
    assert (len(sampler), len(sampler.noisy), sampler.noisy.labels.tolist()) == (2, 1, [0])


def test_full_parts_share_the_capacity_and_drop_their_least_sure():
    sampler = NLOCLSampler(nn.Identity(), 3)
    for batch in (2, -3), (4, -2), (3, -5):
        sampler.update(*margins(*batch))
    assert (held(sampler), held(sampler.noisy)) == ([4], [-5, -3])


def test_an_easy_class_cannot_take_every_pick():
    sampler = NLOCLSampler(nn.Identity(), keep_clean=2)
    sampler.update(torch.tensor([[9.0, 0], [8, 0], [0, 2], [-9, 0]]), [0, 0, 1, 0])
    assert held(sampler) == [0, 9]


def test_classes_stay_balanced():
    assert feed(NLOCLSampler(nn.Identity(), 24), 30).labels.bincount().tolist() == [2] * 4


def test_unbounded_replay_keeps_every_pick():
    sampler = feed(NLOCLSampler(nn.Identity(), None, keep_clean=2, keep_noisy=3), 40)
    assert (len(sampler), len(sampler.noisy)) == (80, 120)
    assert len(set(held(sampler.noisy))) == 120


def test_classes_that_have_not_arrived_are_masked():
    sampler = NLOCLSampler(nn.Identity(), threshold=0.6)
    sampler.update(*margins(-9))
    assert sampler.last_clean.item()  # Half of 1², since class 1 is masked.
    sampler.update(torch.zeros(1, 2), [1])
    sampler.update(*margins(-9))
    assert not sampler.last_clean.item()


@pytest.mark.parametrize("count", [1, 8])
def test_equal_losses_are_all_clean(count):
    sampler = NLOCLSampler(nn.Identity())
    sampler.update(*margins(*[0.7] * count))
    assert (len(sampler), bool(sampler.noisy), held(sampler.noisy)) == (count, False, [])


def test_a_threshold_that_no_sample_passes():
    sampler = NLOCLSampler(nn.Identity(), threshold=0)
    sampler.update(*margins(1, 2))
    assert (bool(sampler), held(sampler), held(sampler.noisy)) == (False, [], [1, 2])


def test_a_sample_whose_loss_is_nan_is_kept_by_neither():
    sampler = NLOCLSampler(nn.Identity())
    sampler.update(*margins(torch.nan, 2, -2))
    assert (held(sampler), held(sampler.noisy)) == ([2], [-2])


def test_the_loss_is_averaged_over_views_of_the_transformed_sample():
    sampler = NLOCLSampler(nn.Identity(), transform=lambda x: x.float() - 5, views=lambda x: [x, -3 * x])
    sampler.update(torch.tensor([[5, 5], [9, 5]], dtype=torch.uint8), [0, 0])
    assert sampler.sample(2)[0].tolist() == [[5, 5]]


@pytest.mark.parametrize("batches", [0, 1, 9])
@pytest.mark.parametrize("capacity", [1, 20, None])
def test_a_restored_sampler_continues_exactly(capacity, batches):
    original, restored = (NLOCLSampler(nn.Identity(), capacity, seed=seed) for seed in (1, 2))
    restored.load_state_dict(feed(original, batches).state_dict())
    outcomes = [(feed(s, 3, 1).sample(4), s.noisy.sample(4), s.state_dict()) for s in (original, restored)]
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_what_is_refused_changes_nothing():
    sampler = feed(NLOCLSampler(nn.Identity(), 20), 2)
    state = sampler.state_dict()
    for call, message in [
        (lambda: sampler.update(torch.ones(1, 4), [4]), "between 0 and 3"),
        (lambda: sampler.load_state_dict(NLOCLSampler(nn.Identity(), 21).state_dict()), "capacity 21, not 20"),
        (lambda: sampler.load_state_dict(NTDSampler(nn.Identity(), 20).state_dict()), "not an NLOCLSampler's"),
        (lambda: sampler.load_state_dict(state | {"scores": torch.ones(1), "noisy.draws": 7}), "scores must have"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    torch.testing.assert_close(sampler.state_dict(), state)


def test_a_bad_label_on_the_device_is_dropped_and_reported_later(device, monkeypatch):
    treat_cpu_as_device(monkeypatch)
    sampler = NLOCLSampler(nn.Identity())
    sampler.update(margins(2, 9, -2, device=device)[0], torch.tensor([0, 7, 0], device=device))
    assert (set(held(sampler)), held(sampler.noisy)) == ({2}, [-2])
    with pytest.raises(ValueError, match="dropped 1 sample"):
        len(sampler)
    assert len(sampler) == 1


def test_nothing_waits_for_the_device_once_a_draw_has_been_filled(monkeypatch):
    sampler = feed(NLOCLSampler(nn.Identity(), 30), 5)
    sampler.sample(8), sampler.noisy.sample(8)
    x, y = margins(1, -1)
    treat_cpu_as_device(monkeypatch)
    with Tape():
        sampler.update(x.repeat(1, 2), y)
        drawn = sampler.sample(8)[0], sampler.noisy.sample(8)[0]
    assert [len(part) for part in drawn] == [8, 8]
