import pytest
import torch
from torch.nn.functional import cross_entropy

from nlcl_fast import ops
from nlcl_fast.engine import Engine
from tests.methods.helpers import feed, make_method


def with_teacher(method, probabilities):
    """Pictures of brightness i get row i of the probabilities."""
    method._teacher_probabilities = lambda pictures: torch.tensor(probabilities)[pictures[:, 0, 0, 0].long()]
    return method


def offer(method, brightness, label=0):
    method.observe(torch.full((1, 3, 8, 8), brightness, dtype=torch.uint8), torch.tensor([label]))


def test_the_prior_follows_the_labels():
    method = make_method("sift", model="mlp", classes=10)
    feed(method, 2, labels=torch.tensor([0] * 6 + [1] * 2))
    kept = 0.97**2
    assert method.labels.prior.tolist() == pytest.approx(
        [0.1 * kept + share * (1 - kept) for share in [0.75, 0.25] + [0] * 8]
    )


def test_purity_by_hand():
    method = with_teacher(
        make_method("sift", model="mlp", classes=5, noise_floor=False), [[0.2] * 5, [0.1, 0.9, 0, 0, 0]]
    )
    offer(method, 0)
    offer(method, 1)
    assert method.memory.scores[:2].tolist() == pytest.approx([-0.6, -0.06 / 0.15], abs=1e-4)


def test_among_clean_samples_the_recent_one_stays():
    method = with_teacher(
        make_method("sift", model="mlp", classes=2, capacity=1, noise_floor=False), [[1.0, 0], [0.9, 0.1]]
    )
    offer(method, 0)
    offer(method, 1)
    assert method.positions[0] == 1


def test_however_old_a_right_label_outlasts_a_new_wrong_one():
    method = with_teacher(
        make_method("sift", model="mlp", classes=2, capacity=1, noise_floor=False), [[1.0, 0], [0.2, 0.8]]
    )
    offer(method, 0)
    method.offered += 10**9
    offer(method, 1)
    assert method.positions[0] == 0


def test_a_label_at_the_background_rate_is_doubted():
    method = make_method("sift", model="mlp", classes=10)
    method.labels.prior.copy_(torch.tensor([0.32] * 2 + [0.045] * 8))
    current, background = ops.noise_rows(method.labels.floored_noise(), torch.tensor([0, 5]))
    assert current[0] > 0.9
    assert background[5] < 0.05


def test_no_label_is_doubted_where_all_are_about_as_common():
    labels = make_method("sift", model="mlp", classes=10).labels
    labels.prior.copy_(torch.linspace(0.09, 0.11, 10))
    torch.testing.assert_close(
        *[ops.noise_rows(n, torch.arange(10)) for n in (labels.floored_noise(), labels.plain_noise)]
    )


def test_the_loss_is_the_recipe(monkeypatch):
    method, seen = make_method("sift", Engine("cpu", "float32"), model="mlp", classes=5, noise_floor=False), {}
    y = torch.tensor([2, 2, 2])
    method.model.register_forward_hook(lambda _module, _inputs, logits: seen.update(logits=logits))
    monkeypatch.setattr(method.engine, "descend", lambda loss, *_: seen.update(loss=loss))
    feed(method, 2, size=3, labels=y)

    logits, noise = seen["logits"], torch.full((5, 5), 0.1).fill_diagonal_(0.6)
    prior = 0.8 * method.labels.prior + 0.2 * torch.eye(5)[2]
    given = (logits.softmax(1) @ noise.T + 1e-8).log() + (prior + 1e-4).log()
    losses = cross_entropy(given, y.repeat(4), reduction="none")
    torch.testing.assert_close(
        seen["loss"], losses[:6].mean() + 2 * losses[6:].mean() - 0.2 * logits.log_softmax(1).mean()
    )
