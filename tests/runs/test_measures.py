"""What a run measures, and what it lets a method know."""

import numpy as np
import pytest
import torch

from nlcl_fast.errors import InputError
from nlcl_fast.runs import metrics
from nlcl_fast.runs.experiment import Experiment
from tests.commands import nlcl
from tests.learner.helpers import blobs


def experiment(method="crs", **options):
    stream = {"data": "digits", "noise": "sym:0.4", "tasks": 5, "holdout": 0.8, "memory": 30}
    return Experiment.of(stream | {"method": method, "model": "linear", "device": "cpu"} | options)


def test_measures_worked_by_hand():
    assert metrics.forgetting([[90, 99, 0], [95, 80, 0], [60, 70, 50]]) == (35 + 10) / 2
    assert metrics.forgetting([[None, None], [50, 60]]) is None
    balances = [metrics.balance(np.array(counts), 4) for counts in ([5, 5, 5, 5], [5, 5, 0, 0], [9, 0], [1, 1], [0])]
    assert balances == pytest.approx([100, 50, 0, 100, None])


def test_the_matrix_and_the_classes_agree_with_the_predictions():
    run = experiment("finetune", points=10)
    result, test, arrivals = run.run(), run._truth.test, run.stream.arrivals
    right = run.core.best(test.samples.read(test.rows, run.core.form)[0])[1].numpy() == test.labels
    tasks = np.split(arrivals.labels, np.cumsum(run.stream.task_sizes)[:-1])
    assert result.task_matrix[-1] == pytest.approx([100 * right[np.isin(test.labels, task)].mean() for task in tasks])
    assert result.accuracy_by_class == pytest.approx([100 * right[test.labels == label].mean() for label in range(10)])
    assert (len(result.history), result.history[-1].accuracy) == (10, result.accuracy)
    assert result.forgetting > 20
    assert (result.samples_stored, result.memory_balance, result.steps) == (0, None, -(-len(arrivals.rows) // 10))


@pytest.mark.parametrize(("method", "settings"), [("sift", {}), ("ntd", {"epochs": 1}), ("gdumb", {"scale": 0.01})])
def test_measuring_and_recording_change_nothing(tmp_path, method, settings):
    watched, alone = (experiment(method, settings=settings, points=points) for points in (17, 0))
    result, quiet = watched.run(folder=tmp_path), alone.run()
    torch.testing.assert_close(watched.core.method.state_dict(), alone.core.method.state_dict(), rtol=0, atol=0)
    assert (np.array(result.task_matrix, float) >= 0).all()
    assert (quiet.task_matrix, len(quiet.history), quiet.scaled) == (None, 1, method == "gdumb")


def test_each_privilege_reaches_the_method_that_declares_it():
    clean, trusting, plain = experiment("multitask", settings={"epochs": 0}), experiment("crs+l2r"), experiment()
    assert np.array_equal(clean.stream.arrivals.labels, plain._truth.labels)
    result = clean.run()
    assert (result.privileges, result.label_noise) == (["clean labels"], pytest.approx(40, abs=1))

    samples, labels = trusting.core.trusted
    assert labels.bincount().tolist() == [10] * 10
    everything = plain.stream.arrivals.samples.read(plain.stream.arrivals.rows, plain.core.form)[0]
    places = (samples.flatten(1)[:, None] == everything.flatten(1)).all(2).int().argmax(1)
    assert plain._truth.labels[places].tolist() == labels.tolist()
    assert plain.core.trusted is None

    assert experiment("prs+jocor").core.options.settings["noise_rate"] == pytest.approx(0.4, abs=0.01)
    assert [experiment("cnll", noise=n).core.options.settings["asymmetric"] for n in ("asym:0.2", "none")] == [
        True,
        False,
    ]


def test_privileges_on_data_without_true_labels(tmp_path):
    x, y, _ = blobs(40)
    np.savez(path := tmp_path / "data.npz", x=x, y=y)
    for method, message in ("mir+l2r", "give them with --trusted"), ("crs+jocor", "--set noise_rate"):
        with pytest.raises(InputError, match=message):
            Experiment.of({"data": str(path), "method": method})
    assert Experiment.of({"data": str(path), "method": "mir+l2r", "trusted": path}).run().privileges == [
        "trusted labels"
    ]
    assert Experiment.of({"data": str(path), "method": "multitask", "settings": {"epochs": 1}}).run().privileges == []


def test_tensorboard_has_the_history(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = experiment(tensorboard=True).run(folder=tmp_path)
    logged = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("accuracy")
    assert [(event.step, event.value) for event in logged] == [
        (p.arrived, pytest.approx(p.accuracy)) for p in result.history
    ]


def test_a_diverged_run_without_a_test_set_is_no_success(tmp_path):
    x, y, _ = blobs(200)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    with pytest.raises(InputError, match="training diverged"):
        Experiment.of({"data": str(tmp_path / "data.npz"), "method": "crs", "settings": {"lr": 1e9}}).run(
            folder=tmp_path
        )
    for arguments in ["audit", tmp_path], ["export", tmp_path, tmp_path / "model.pt2"]:
        assert "training diverged" in nlcl(*arguments).stderr
