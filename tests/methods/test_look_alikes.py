import pytest
import torch

from nlcl_fast.methods.sift.labels import LabelModel
from nlcl_fast.methods.sift.look_alikes import MOST_WEIGHT
from nlcl_fast.ops import noise_rows

EVERY = torch.arange(10)


def arrive(model, mistaken_for, steps=400, size=16, wrong=0.35):
    """The `wrong` share of each label's samples are `mistaken_for(labels)`. The teacher half knows them."""
    for _ in range(steps):
        labels = torch.randint(10, (size,))
        truth = mistaken_for(labels).where(torch.rand(size) < wrong, labels)
        model.observe(labels, 0.5 * torch.eye(10)[truth] + 0.05)
    return model.look_alikes(EVERY)


@pytest.fixture
def model():
    return LabelModel(10, 10, None, torch.device("cpu"))


@pytest.mark.parametrize(("steps", "size"), [(400, 16), (60, 4096)])
def test_each_label_finds_the_class_that_it_is_given_to(model, steps, size):
    classes, weights = arrive(model, lambda labels: (labels + 3) % 10, steps, size)
    assert torch.equal(classes, (EVERY + 3) % 10)
    assert 0.5 * MOST_WEIGHT < weights.min() <= weights.max() <= MOST_WEIGHT


def test_evenly_spread_mistakes_have_no_look_alike(model):
    _, weights = arrive(model, lambda labels: torch.randint_like(labels, 10))
    assert weights.max() < 0.1 * MOST_WEIGHT


def test_the_only_other_class_that_has_been_learned_is_no_look_alike(model):
    opinions = torch.full((2, 10), 0.025)
    opinions[:, :2] = torch.tensor([[0.55, 0.25], [0.25, 0.55]])
    for labels in torch.randint(2, (100, 16)):
        model.observe(labels, opinions[labels])
    assert not model.look_alikes(EVERY)[1].any()


def test_a_look_alike_gives_way_when_the_mistakes_change(model):
    arrive(model, lambda labels: (labels + 1) % 10)
    assert torch.equal(arrive(model, lambda labels: (labels + 2) % 10)[0], (EVERY + 2) % 10)


def test_the_prior_is_that_of_the_dense_matrix(model):
    classes, weights = arrive(model, lambda labels: torch.full_like(labels, 7))
    rows = noise_rows(model.plain_noise, EVERY) + weights[:, None] * torch.eye(10)[classes]
    prior = model.prior(model.plain_noise, 0.0)
    torch.testing.assert_close(prior, model.given.shares @ (rows / rows.sum(1, keepdim=True)))
    assert weights.sum() == pytest.approx(MOST_WEIGHT)  # The labels share the one class.


def test_a_class_that_is_not_yet_learned_has_no_look_alike(model):
    assert not arrive(model, lambda labels: (labels + 1) % 10, wrong=0.8)[1].any()
