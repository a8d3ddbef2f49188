import pytest
import torch

from nlcl_fast import Learner, ops
from nlcl_fast.engine import Engine
from nlcl_fast.methods.sift.keeping import EARLY_PENALTY
from nlcl_fast.methods.sift.labels import LabelModel
from nlcl_fast.models import build_model
from tests.methods.helpers import feed, make_method


def with_teacher(method, probabilities):
    """Pictures of brightness i get row i of the probabilities."""
    method._teacher_probabilities = lambda pictures: torch.tensor(probabilities)[pictures[:, 0, 0, 0].long()]
    return method


def offer(method, brightness, label=0):
    method.observe(torch.full((1, 3, 8, 8), brightness, dtype=torch.uint8), torch.tensor([label]))


def arrive(labels, shares, steps, agreeing=()):
    """Offers random labels. The teacher recognises the samples of the `agreeing` ones, and no others."""
    for _ in range(steps):
        y = torch.multinomial(torch.tensor(shares), 16, replacement=True)
        right = torch.isin(y, torch.tensor(agreeing, dtype=torch.int64))
        probabilities = torch.eye(10)[y.where(right, torch.randint(2, (16,)))]
        labels.observe(y, probabilities)
        noise = labels.floored_noise(y, probabilities)
    return ops.noise_rows(noise, torch.arange(10)).diagonal()


@pytest.fixture
def labels():
    return LabelModel(10, 10, None, torch.device("cpu"))


TWO_PRESENT = [0.32] * 2 + [0.045] * 8


def test_shares_are_a_plain_mean_while_the_stream_is_steady(labels):
    for y in [0, 0, 0, 1], [0, 1, 0, 1]:
        labels.given.observe(torch.tensor(y), torch.tensor(10.0))
    assert labels.given.shares.tolist() == pytest.approx([5 / 8, 3 / 8] + [0] * 8)
    arrive(labels, [0.6, 0.4] + [0] * 8, 300)
    assert labels.given.steady_steps == 302


def test_a_change_is_noticed_within_a_few_steps(labels):
    arrive(labels, TWO_PRESENT, 200)
    arrive(labels, TWO_PRESENT[::-1], 8)
    assert labels.given.steady_steps < 8
    assert labels.given.shares[:2].sum() < 0.2


def test_a_label_at_the_background_rate_is_doubted(labels):
    trust = arrive(labels, TWO_PRESENT, 200, agreeing=[0, 1])
    assert trust[:2].min() > 0.9
    assert trust[2:].median() < 0.01


def test_rare_labels_that_the_teacher_agrees_with_are_not_doubted(labels):
    assert arrive(labels, TWO_PRESENT, 200, agreeing=range(10)).tolist() == pytest.approx([0.55] * 10)


def test_a_few_classes_that_go_quiet_are_doubted(labels):
    arrive(labels, [0.1] * 10, 200, agreeing=range(10))
    for steps, most in (300, 0.2), (1500, 0.02):  # What their labels were once worth takes a while to fade.
        trust = arrive(labels, [0.124] * 7 + [0.044] * 3, steps, agreeing=range(7))
        assert trust[:7].min() > 0.5
        assert trust[7:].max() < most


def test_background_labels_that_are_sometimes_right_keep_some_trust(labels):
    trust = arrive(labels, TWO_PRESENT, 400, agreeing=range(4))
    assert trust[2:].median().item() == pytest.approx(0.55 / 2, abs=0.05)


def test_no_label_is_doubted_where_all_are_about_as_common(labels):
    assert arrive(labels, [0.1] * 10, 200, agreeing=range(10)).min() > 0.5


def test_a_burst_does_not_take_a_whole_class():
    method = with_teacher(make_method("sift", model="linear", classes=2, capacity=40, batch=4), [[1.0, 0]])
    for _ in range(100):
        method.observe(torch.zeros(4, 3, 8, 8, dtype=torch.uint8), torch.zeros(4, dtype=torch.int64))
    assert 0.3 < (method.positions[:40] < 320).float().mean() < 0.9


@pytest.mark.parametrize("cut_by_truth", [False, True])
def test_the_newest_classes_of_a_short_stream_are_learned(cut_by_truth):
    truth = torch.randint(6, (1500,))
    x = (torch.rand(6, 1, 8, 8).round()[truth] * 150 + 100 * torch.rand(1500, 1, 8, 8)).byte()
    given = torch.where(torch.rand(1500) < 0.3, torch.randint(6, (1500,)), truth)
    order = ((truth if cut_by_truth else given) // 2).argsort(stable=True)
    learner = Learner(model="mlp", memory=120, device="cpu")
    learner.observe(x[order], given[order])
    assert (learner.predict(x) == truth.numpy())[truth >= 4].mean() > 0.9


def test_purity_by_hand():
    method = with_teacher(
        make_method("sift", model="mlp", classes=5, noise_floor=False), [[0.2] * 5, [0.1, 0.9, 0, 0, 0]]
    )
    offer(method, 0)
    offer(method, 1)
    assert method.memory.scores[:2].tolist() == pytest.approx([EARLY_PENALTY - 0.6, -0.06 / 0.15], abs=1e-4)


def test_among_clean_samples_the_recent_one_stays():
    method = with_teacher(
        make_method("sift", model="mlp", classes=2, capacity=1, noise_floor=False), [[1.0, 0], [0.9, 0.1]]
    )
    offer(method, 0, label=1)  # Position 0 never ages, so it goes to a wrong label.
    offer(method, 0)
    offer(method, 1)
    assert method.positions[0] == 2


def test_however_old_a_right_label_outlasts_a_new_wrong_one():
    method = with_teacher(
        make_method("sift", model="mlp", classes=2, capacity=1, noise_floor=False), [[1.0, 0], [0.2, 0.8]]
    )
    offer(method, 0, label=1)
    offer(method, 0)
    method.offered += 10**9
    offer(method, 1)
    assert method.positions[0] == 1


def test_belief_in_a_stored_label_only_falls():
    method = with_teacher(make_method("sift", model="mlp", classes=2, capacity=8), [[0.6, 0.4]] * 2)
    for brightness in 0, 1:
        offer(method, brightness)
    offer(with_teacher(method, [[1.0, 0], [0.1, 0.9]]), 0)
    assert method.memory.columns["belief"][:2].tolist() == pytest.approx([0.6, 0.55])


def test_the_earliest_samples_give_way_much_later():
    method = with_teacher(
        make_method("sift", model="mlp", classes=2, capacity=1, noise_floor=False), [[1.0, 0], [0.8, 0.2]]
    )
    offer(method, 0)
    method.offered = 100
    offer(method, 1)
    assert method.positions[0] == 100


def test_old_classes_get_more_help_as_the_memory_is_replayed():
    method = make_method("sift", model="mlp", capacity=64)
    for steps, mix in (0, 0.6), (64, 0.4), (10**6, 0.2):
        method.steps.fill_(steps)
        assert method._prior_mix().item() == pytest.approx(mix)


@pytest.mark.parametrize(("channels", "own", "fixed"), [(3, False, True), (1, False, False), (3, True, False)])
def test_the_first_layer_is_fixed_only_in_our_networks_for_photos(channels, own, fixed):
    learner = Learner(model=build_model("compact", (3, 8, 8), 2, 0) if own else "compact", device="cpu")
    x, y = torch.rand(16, channels, 8, 8), torch.arange(16) % 2
    learner.observe(x, y)
    weight = next(learner._core.method.model.parameters())
    before = weight.clone()
    learner.observe(x, y)
    assert torch.equal(weight, before) == fixed


def test_the_adversary_moves_each_input_a_fixed_distance_uphill(monkeypatch):
    method, seen = make_method("sift", Engine("cpu", "float32"), model="mlp", adversary=0.01, head_start=0), []
    loss = ops.sift_loss
    method.model.register_forward_pre_hook(lambda _module, args: seen.append(args[0].detach()))
    monkeypatch.setattr(ops, "sift_loss", lambda *args, **options: seen.append(loss(*args, **options)) or seen[-1])
    feed(method, 1)

    plain, *plain_losses, pushed = seen[:4]
    distances = (pushed - plain).square().flatten(1).mean(1).sqrt()
    torch.testing.assert_close(distances, torch.full_like(distances, 0.01))
    assert sum(seen[4:]) > sum(plain_losses)


def test_the_loss_is_the_recipe(monkeypatch):
    method, seen = (
        make_method("sift", Engine("cpu", "float32"), model="mlp", classes=5, replay=3, noise_floor=False),
        {},
    )
    y = torch.tensor([2, 2, 2])
    method.model.register_forward_hook(lambda _module, _inputs, logits: seen.update(logits=logits))
    monkeypatch.setattr(method.engine, "descend", lambda loss, *_: seen.update(loss=loss))
    feed(method, 2, size=3, labels=y)

    logits, noise = seen["logits"], torch.full((5, 5), 0.1).fill_diagonal_(0.6)
    truth, prior = logits.softmax(1), 0.4 * noise[2] + 0.6 / 5
    losses = (truth @ prior / (truth @ noise[2])).log()
    torch.testing.assert_close(seen["loss"], losses[:3].mean() + losses[3:].mean() - 0.2 * truth.log().mean())
