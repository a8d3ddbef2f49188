"""What sets each rival's memory apart, against a case worked by hand or a plain rendering of its rule."""

import copy

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.stats import beta
from sklearn.mixture import GaussianMixture
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, one_hot

from nlcl_fast import ABSSampler, CNLLSampler, GreedySampler, MIRSampler, PRSSampler, RainbowSampler, SPRSampler
from nlcl_fast.samplers import SlotStore
from nlcl_fast.samplers.abs import eviction_weights
from nlcl_fast.samplers.cnll import label_divergence
from nlcl_fast.samplers.mixtures import lower_gaussian, upper_beta
from nlcl_fast.samplers.prs import admit_by_quota
from nlcl_fast.samplers.puridiver import impurity
from nlcl_fast.samplers.spr import centrality


def test_greedy_keeps_the_first_of_each_class():
    sampler = GreedySampler(6)
    for ids in torch.arange(30).split(4):
        sampler.update(ids, (ids >= 20).long())
    x, y = sampler.take()
    assert sorted(x[y == 1].tolist()) == [20, 21, 22]
    assert set(x[y == 0].tolist()) < set(range(6))


@pytest.mark.parametrize(("power", "expected"), [(0, [50, 50]), (1, [90, 10])])
def test_prs_nears_its_quotas_and_samples_the_whole_stream(power, expected):
    sampler = PRSSampler(100, classes=2, power=power)
    for ids in torch.arange(3000).split(20):
        sampler.update(ids, (ids % 10 == 0).long())
    assert sampler.labels.bincount().tolist() == pytest.approx(expected, abs=3)
    assert sampler.take()[0].float().mean() == pytest.approx(1500, abs=300)


def test_prs_evicts_from_the_softmax_of_the_excess_and_by_worth():
    """With its arrival, the classes hold 3, 2 and 1."""
    generator, losers = torch.Generator().manual_seed(0), []
    for _ in range(600):
        store = SlotStore(5, torch.device("cpu"))
        store.admit(torch.tensor([0, 0, 0, 1, 1]), -torch.tensor([0.9, 0.2, 0.8, 0.1, 0.7]), {})
        admit_by_quota(store, torch.tensor([2]), {}, generator, torch.tensor([3, 2, 0]), worth=torch.tensor([0.5]))
        (lost,) = {9, 2, 8, 1, 7, 5} - set((-10 * store.scores).round().tolist())
        losers.append([2, 1, 5].index(lost))
    assert np.bincount(losers) / 600 == pytest.approx(torch.tensor([3.0, 2, 1]).softmax(0).numpy(), abs=0.05)


def test_mir_retrieves_what_a_real_step_harms_most_and_leaves_no_trace():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))
    (stored, x), (labels, y) = torch.randn(2, 20, 4), torch.randint(3, (2, 20))
    sampler, before, stepped = MIRSampler(model, 20), copy.deepcopy(model), copy.deepcopy(model)
    sampler.update(stored, labels, ids=torch.arange(20))
    cross_entropy(stepped(x), y).backward()
    torch.optim.SGD(stepped.parameters(), 0.1).step()
    new, old = (cross_entropy(each.eval()(stored), labels, reduction="none") for each in (stepped, before))
    assert sampler.retrieve(x, y, 5, "ids")[2].tolist() == (new - old).topk(5).indices.tolist()
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize(("batch_loss", "share"), [(0.2, 0.5), (2.5, 0.2)])
def test_puridiver_blends_loss_and_likeness(batch_loss, share):
    logits, features, labels, relevant = (
        torch.randn(12, 3),
        torch.rand(12, 9),
        torch.arange(12) % 3,
        torch.rand(3, 9) > 0.4,
    )
    scores = impurity(logits, features, labels, relevant, torch.tensor(batch_loss))
    for label in range(3):
        own = features[labels == label][:, relevant[label]]
        likeness = (cosine_similarity(own[:, None], own[None], 2).sum(1) - 1) / 3
        losses = cross_entropy(logits, labels, reduction="none")[labels == label]
        losses, likeness = ((v - v.mean()) / v.std(correction=0) for v in (losses, likeness))
        torch.testing.assert_close(scores[labels == label], (1 - share) * losses + share * likeness, atol=1e-3, rtol=0)


def test_rainbow_keeps_evenly_spaced_uncertainties():
    """Sample k gets k dissenting votes of 24."""

    def views(x):
        return one_hot((torch.arange(24)[:, None] < x).long(), 2).float()

    sampler = RainbowSampler(nn.Identity(), 6, views=views)
    sampler.update(torch.cat([torch.randperm(12), torch.randperm(6)]), (torch.arange(18) >= 12).long())
    x, y = sampler.take()
    assert [sorted(x[y == label].tolist()) for label in (0, 1)] == [[0, 4, 8], [0, 2, 4]]


def test_abs_evicts_high_losses_of_the_present_and_low_ones_of_the_past():
    losses, current = torch.tensor([1.0, 2, 3, 4, 8, 9]), torch.tensor([True] * 3 + [False] * 3)
    weights = eviction_weights(losses, current, torch.arange(6) < 5)
    assert weights.tolist() == pytest.approx([0, 1, 2, 2, 0, 0], abs=1e-4)


def test_abs_is_offered_only_the_lowest_losses():
    sampler, truth = ABSSampler(nn.Identity(), 10), torch.arange(8) % 4
    for _ in range(20):
        sampler.update(5.0 * one_hot(truth), truth.where(torch.randperm(8) < 2, (truth + 1) % 4))
    x, y = sampler.take()
    assert (len(y), x.argmax(1).tolist()) == (10, y.tolist())


def test_cnll_scores_by_jensen_shannon_among_the_labels_present():
    logits, labels = torch.randn(9, 5), torch.arange(9) % 3
    expected = jensenshannon(logits[:, :3].softmax(1), one_hot(labels), axis=1) ** 2
    assert label_divergence(logits, labels).numpy() == pytest.approx(expected, abs=1e-6)
    sampler = CNLLSampler(nn.Identity(), None, keep_clean=2, keep_noisy=1)
    sampler.update(logits, labels, ids=torch.arange(9))
    assert set(sampler.column("ids").tolist()) == set(expected.argsort()[:2])
    assert sampler.noisy.column("ids").tolist() == [expected.argmax()]


def test_the_gaussian_mixture_is_scikit_learns():
    values = torch.cat([0.2 + 0.05 * torch.randn(300), 0.7 + 0.1 * torch.randn(100)])
    scaled = ((values - values.min()) / (values.max() - values.min())).numpy()[:, None]
    mixture = GaussianMixture(2, reg_covar=5e-4, tol=1e-6, random_state=0).fit(scaled)
    expected = mixture.predict_proba(scaled)[:, mixture.means_.argmin()]
    with_strangers = lower_gaussian(torch.cat([values, torch.tensor([-5.0, 9])]), torch.arange(402) < 400)
    assert with_strangers[:400].numpy() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("count", [1, 2, 8])
def test_mixtures_with_nothing_to_split(count):
    losses = torch.full((count,), 0.7)
    assert lower_gaussian(losses, losses > 0).tolist() == pytest.approx([1] * count, abs=1e-3)
    assert upper_beta(losses).tolist() == [1] * count
    assert not (lower_gaussian(losses, losses < 0) > 1).any()


def test_spr_takes_the_leading_eigenvector_and_the_upper_beta():
    graph = (half := torch.rand(30, 30)) + half.T
    torch.testing.assert_close(centrality(graph), torch.linalg.eigh(graph).eigenvectors[:, -1].abs())
    values = torch.from_numpy(np.r_[beta.rvs(2, 9, size=200, random_state=0), beta.rvs(9, 2, size=300, random_state=1)])
    chances = upper_beta(values)
    assert ((chances > 0.5) == (torch.arange(500) >= 200)).float().mean() > 0.96
    assert chances[values.argmax()] == chances.max()


def test_spr_fits_a_batch_of_graphs_as_it_fits_each():
    graphs = (half := torch.rand(5, 40, 40)) + half.mT
    torch.testing.assert_close(ranks := centrality(graphs), torch.stack([centrality(graph) for graph in graphs]))
    torch.testing.assert_close(upper_beta(ranks), torch.stack([upper_beta(row) for row in ranks]))


def test_spr_turns_away_samples_that_are_unlike_their_label():
    sampler, truth = SPRSampler(nn.Identity(), 40), torch.arange(200) % 10
    for _ in range(2):
        labels = torch.randint(2, (200,))
        shown = torch.where(torch.rand(200) < 0.6, labels, truth)
        sampler.update(one_hot(shown, 10) + 0.1 * torch.rand(200, 10), labels)
    x, y = sampler.take()
    assert len(sampler) == 40
    assert (x.argmax(1) == y).float().mean() > 0.95
