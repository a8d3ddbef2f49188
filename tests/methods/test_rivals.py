"""What sets each rival's training apart. Their memories are tested with the samplers."""

import copy
import math

import pytest
import torch
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from nlcl_fast.engine import Engine
from nlcl_fast.methods import METHODS
from tests.methods.helpers import QUICK, feed, make_method

X = torch.randint(256, (8, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))
Y = torch.arange(8) % 4


def exact(name, model="mlp", **settings):
    return make_method(name, Engine("cpu", "float32"), model=model, **settings)


def stepped(method, x, y, penalty=lambda _: 0):
    model = copy.deepcopy(method.model)
    (cross_entropy(model(method.views.inputs(x)), y) + penalty(model)).backward()
    torch.optim.SGD(model.parameters(), method.settings.lr).step()
    return model.state_dict()


@pytest.mark.parametrize("name", ["finetune", "crs", "prs", "mir"])
def test_an_online_step_is_plain_sgd_on_the_batch_and_the_memory_before_it(name):
    method = exact(name)
    method.observe(X[:3], Y[:3])
    expected = stepped(method, *((X[3:], Y[3:]) if name == "finetune" else (X, Y)))
    method.observe(X[3:], Y[3:])
    torch.testing.assert_close(method.model.state_dict(), expected)
    assert method.peak_stored == (0 if name == "finetune" else 8)


def test_mir_replays_the_most_interfered():
    method = exact("mir", replay=2)
    method.observe(X[:6], Y[:6])
    trial, inputs = copy.deepcopy(method.model), method.views.inputs(X[:6])
    trial.load_state_dict(stepped(method, X[6:], Y[6:]))
    rise = cross_entropy(trial(inputs), Y[:6], reduction="none") - cross_entropy(
        method.model(inputs), Y[:6], reduction="none"
    )
    rows = [6, 7, *rise.topk(2).indices.tolist()]
    expected = stepped(method, X[rows], Y[rows])
    method.observe(X[6:], Y[6:])
    torch.testing.assert_close(method.model.state_dict(), expected)


def test_ewc_penalises_by_the_fisher_of_each_tasks_last_samples():
    method, fisher = exact("ewc", fisher_samples=3, penalty=0.01, decay=0.5, lr=0.01), 0
    for task in torch.arange(8).split(4):
        method.observe(X[task], Y[task])
        list(method.end_task())
        losses = cross_entropy(method.model(method.views.inputs(X[task[1:]])), Y[task[1:]], reduction="none")
        gradients = [torch.autograd.grad(loss, method.model.parameters(), retain_graph=True) for loss in losses]
        fisher = 0.5 * fisher + torch.stack(
            [torch.cat([g.flatten() for g in each]) for each in gradients]
        ).square().mean(0)
    anchor = torch.nn.utils.parameters_to_vector(method.model.parameters()).detach()
    method.observe(X, Y)
    torch.testing.assert_close(torch.cat([f.flatten() for f in method.fisher]), fisher)

    def penalty(model):
        return 0.01 * fisher @ (torch.nn.utils.parameters_to_vector(model.parameters()) - anchor).square()

    expected = stepped(method, X, Y, penalty)
    method.observe(X, Y)
    torch.testing.assert_close(method.model.state_dict(), expected, rtol=0, atol=3e-8)


@pytest.mark.parametrize("name", ["gdumb", "spr", "multitask"])
def test_some_train_their_classifier_only_at_the_end(name):
    method = exact(name, **QUICK[name])
    untrained = method.predict(X)
    feed(method, 4)
    assert torch.equal(method.predict(X), untrained)
    list(method.end_task())
    assert not torch.allclose(method.predict(X), untrained)
    assert method.peak_stored == 32 if name == "multitask" else 0 < method.peak_stored <= 24


def test_gdumb_starts_afresh_each_time():
    method, results = exact("gdumb", epochs=1), []
    feed(method, 4)
    state = method.engine.generator.get_state()
    for _ in range(2):
        method.engine.generator.set_state(state)
        list(method.end_task())
        results.append(method.predict(X))
    assert torch.equal(*results)


def test_spr_learns_its_features_without_labels():
    methods = [exact("spr", **QUICK["spr"] | {"expert_steps": 3}) for _ in range(2)]
    untrained = copy.deepcopy(methods[0].base.state_dict())
    for method, labels in zip(methods, [Y, Y.flip(0)], strict=True):
        method.observe(X, labels)
    torch.testing.assert_close(*[method.base.state_dict() for method in methods], rtol=0, atol=0)
    assert not torch.equal(methods[0].base.state_dict()["model.1.weight"], untrained["model.1.weight"])
    assert methods[0].steps_taken == 3 + 1


def test_cnll_waits_for_a_full_pool_and_has_three_losses():
    method = exact("cnll", classes=5, known=4, **QUICK["cnll"] | {"minibatch": 4})
    feed(method, 1, 16)
    assert (method.steps_taken, method.clean_pool.count() + method.noisy_pool.count()) == (2, 16)
    list(method.end_task())
    assert (method.clean_pool.count(), method.stored, method.peak_stored) == (0, 3, 22)

    logits, targets = method.masked(torch.randn(8, 5)), method.masked(torch.randn(8, 5)).softmax(1)
    method._unlabelled_weight.fill_(0.7)
    p = logits[:, :4].softmax(1)
    expected = cross_entropy(logits[:4, :4], targets[:4, :4]) + 0.7 * mse_loss(p[4:], targets[4:, :4])
    torch.testing.assert_close(
        method.mix_match_loss(logits, targets), expected + (0.25 * (0.25 / p.mean(0)).log()).sum()
    )


def test_puridiver_relabels_the_confident_and_matches_the_uncertain():
    method = exact("puridiver", classes=5, known=4)
    logits, labels, chances = method.masked(torch.randn(6, 5)), torch.tensor([3, 1]), torch.tensor([0.25, 0.4])
    loss = method.group_loss(logits, one_hot(Y[:2], 5).float(), labels, chances, torch.tensor([True, False]))
    z = logits[:, :4]
    relabelled = cross_entropy(z[2], 0.25 * one_hot(labels[0], 4) + 0.75 * z[4].softmax(0))
    torch.testing.assert_close(
        loss, (cross_entropy(z[:2], Y[:2], reduction="sum") + relabelled + mse_loss(z[3], z[5])) / 4
    )


def test_rainbow_holds_a_whole_task_and_chooses_only_after_it():
    method = exact("rainbow", capacity=8, epochs=1)
    feed(method, 5, labels=Y)
    assert (method.stored, method.steps_taken) == (0, 5)
    assert list(method.end_task()) == [8, 8]
    assert (method.memory.labels.bincount().tolist(), method.task.count(), method.peak_stored) == ([2] * 4, 0, 40)


def test_aer_undoes_its_forgetting_and_masks_absent_classes(monkeypatch):
    method = exact("aer", **QUICK["aer"])
    monkeypatch.setattr(method, "_learning_step", lambda *_: None)
    weights = [method.predict(X)]
    for _ in range(2):
        method.observe(X, Y % 3)
        weights.append(method.predict(X))
    assert (torch.equal(*weights[:2]), torch.equal(*weights[1:]), method.stored) == (False, True, 4)
    # Class 2 is seen and absent. Class 3 is yet to come, and stays.
    assert method.stream_loss(torch.zeros(2, 4), torch.tensor([0, 1])) == pytest.approx(math.log(3))


@pytest.mark.parametrize(
    ("name", "scale", "expected"),
    [
        ("ntd", 0.1, {"epochs": 31}),
        ("gdumb+sl", 0.001, {"epochs": 1}),
        ("nlocl", 0.2, {"epochs": 4, "warmup_epochs": 3}),
        ("spr", 0.01, {"expert_steps": 40, "base_epochs": 30}),
        ("crs", 0.1, {}),
    ],
)
def test_scale_shortens_the_schedule_alone(name, scale, expected):
    settings = METHODS[name].settings_type(scale=scale)
    assert dict(set(settings.scaled()) - set(settings)) == expected
