import torch
from torch import nn

from nlcl_fast import PlausibleSampler


def test_it_keeps_any_of_the_lower_losses_of_each_class_and_not_only_the_lowest():
    """Class 1 is the harder, and within a class the loss rises with the rank."""
    sampler, labels, ranks = PlausibleSampler(nn.Identity(), 100), torch.arange(20) % 2, torch.arange(20) // 2
    logits = torch.zeros(20, 2).scatter(1, labels[:, None], (5.0 - ranks - 20 * labels)[:, None])
    for _ in range(30):
        sampler.update(logits, labels, ranks=ranks)
    _, y, kept = sampler.take(None, "ranks")
    assert [(len(kept[y == label]), set(kept[y == label].tolist())) for label in (0, 1)] == [(50, set(range(5)))] * 2
