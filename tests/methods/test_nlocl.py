import pytest
import torch
from torch.nn.functional import cross_entropy

from bench import rivals
from nlcl_fast.engine import Engine
from tests.methods.helpers import feed, make_method
from tests.tape import TapeRecorder

SMALL = {"model": "mlp", "batch": 40, "minibatch": 8, "warmup_epochs": 1, "epochs": 2, "keep_clean": 3, "keep_noisy": 5}


def small(engine=None, **settings):
    return make_method("nlocl", engine or Engine("cpu", "float32"), **SMALL | {"capacity": None} | settings)


def weights(method):
    return torch.cat([parameter.flatten() for parameter in method.net1.parameters()])


def test_the_published_order_of_work():
    method, steps, sets = small(), [], []
    method.model.register_forward_hook(
        lambda model, _x, _z: steps.append(round(method.optimiser.lr.item(), 4)) if model.training else None
    )
    fine_tune = method._fine_tune
    method._fine_tune = lambda *rows: (sets.append(rows), fine_tune(*rows))
    for chunk in range(3):
        steps.clear()
        feed(method, 1, size=40)
        clean, noisy = sets[-1]
        assert len(clean) + len(noisy) == len(clean.unique()) + len(noisy.unique()) == 40 + 8 * chunk
        per_epoch = -(-len(clean) // 8)
        assert steps == [0.002] * 5 + [0.025] * per_epoch + [0.013] * per_epoch


def test_replay_grows_without_losing_a_sample_or_stops_at_its_cap():
    unbounded, capped = small(epochs=0), small(epochs=0, capacity=16)
    for positions in torch.arange(800).split(40):
        for method in unbounded, capped:
            method.observe((positions % 251).byte()[:, None, None, None].expand(-1, 3, 8, 8), positions % 4)
    assert (unbounded.peak_stored, capped.memory.count(), capped.noisy.count()) == (160, 6, 10)
    for store in unbounded.memory, unbounded.noisy:
        positions = store.columns["positions"][: store.count()]
        assert torch.equal(store.columns["samples"][: len(positions), 0, 0, 0].long(), positions % 251)
        assert torch.equal(store.labels[: len(positions)], positions % 4)


def test_the_loss_is_equation_18():
    method = small(lambda_slcor=1, lambda_supcl=2, lambda_proto=3, lambda_unsup=4, embedding=6, queue=7)
    logits, (embeddings, keys, queue), prototypes = torch.randn(7, 4), torch.randn(3, 7, 6), torch.randn(4, 6)
    given = torch.arange(7) % 2
    method.noisy.columns["soft_labels"][:7] = method.one_hot(given)
    method.prototypes.start(prototypes, torch.arange(4))
    method.queue.push(queue)

    soft = 0.9 * method.one_hot(given) + 0.1 * logits.softmax(1)
    expected = cross_entropy(logits, given) + 0.25 * (
        cross_entropy(logits, soft)
        + 2 * rivals.supcon(torch.cat([embeddings, keys]), given.repeat(2), 0.1)
        + 3 * rivals.prototype(embeddings, prototypes, given, 0.1)
        + 4 * rivals.queue(embeddings, keys, queue, 0.1)
    )
    padded = [torch.cat([part, part[:2]]) for part in (logits, embeddings, keys)]
    index = torch.tensor([*range(7), -100, -100])
    noisy = method._correct(index, *padded)
    loss = method._loss(logits, method.one_hot(given), noisy, given >= 0, index >= 0)
    torch.testing.assert_close(loss, expected)
    method._remember(noisy)
    torch.testing.assert_close((method.noisy.columns["soft_labels"][:7], method.queue.queue), (soft, keys))


@pytest.mark.parametrize("mix_samples", [False, True])
def test_mixup_favours_the_sample_itself_by_beta_4_4(mix_samples):
    method = small(mix_samples=mix_samples)
    method.memory.labels[:2] = torch.arange(2)
    own = torch.stack([method._mix_up(torch.arange(2))[1][0, 0] for _ in range(500)])
    assert own.min() >= 0.5
    assert own.mean().item() == pytest.approx(0.5 + 35 / 256 if mix_samples else 1, abs=0.015)


@pytest.mark.parametrize(
    "switch",
    [
        *[{f"lambda_{loss}": 0} for loss in ("slcor", "supcl", "proto", "unsup")],
        {"lambda_u": 0.5},
        {"reset_soft_labels": True},
        {"picks": "lowest"},
        {"picks": "random"},
        {"keep_noisy": 0},
        {"use_noisy": False},
    ],
    ids=str,
)
def test_each_switch_of_the_ablations_changes_what_is_learned(switch):
    whole, ablated = small(), small(**switch)
    for method in whole, ablated:
        feed(method, 2, size=40)
    assert not torch.allclose(weights(whole), weights(ablated))
    assert ablated.noisy.count() == (0 if {"keep_noisy", "use_noisy"} & set(switch) else 10)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("threshold", [-1, 2], ids=["nothing clean", "nothing noisy"])
def test_training_goes_on_with_an_empty_side(threshold, padded):
    engine = Engine("cpu", "float32")
    engine.recorder = TapeRecorder(captures=False) if padded else None
    method = small(engine, model="compact", threshold=threshold, warmup_epochs=0, weight_decay=0)
    before = weights(method)
    feed(method, 2, size=40)
    assert (method.memory.count(), method.noisy.count()) == ((0, 10) if threshold < 0 else (6, 0))
    assert not torch.equal(weights(method), before)
    assert all(value.isfinite().all() for value in method.net1.state_dict().values())


def test_changing_set_sizes_need_no_new_graph():
    engine = Engine("cpu")
    engine.recorder = TapeRecorder(captures=False)
    method = small(engine, capacity=1000)
    feed(method, 3, size=40)
    kinds = [kind for step in method.engine._graphed for kind in step._rehearsals]
    assert {part[0][0] for kind in kinds for part in kind if isinstance(part, tuple)} == {8, 16, 40}
