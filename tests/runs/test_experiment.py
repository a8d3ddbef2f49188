import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from nlcl_fast.methods import Method
from nlcl_fast.runs.config import RunConfig
from nlcl_fast.runs.experiment import Experiment
from nlcl_fast.runs.loop import Cursor, Loop
from tests.learner.helpers import colours

QUICK = {"sift": {}, "ntd": {"epochs": 1}, "nlocl": {"epochs": 1, "warmup_epochs": 1}}


def state_of(experiment):
    return experiment.core.method.state_dict()


@pytest.fixture
def quick_experiment(tmp_path):
    x, y = colours(150)
    np.savez(path := tmp_path / "data.npz", x=x, y=y)
    options = {
        "data": str(path),
        "noise": "sym:0.2",
        "tasks": 2,
        "holdout": 0.2,
        "memory": 30,
        "points": 1,
        "device": "cpu",
    }
    return lambda method, **others: Experiment(RunConfig(method=method, settings=QUICK[method], **options, **others))


def test_ntd_learns_the_digits_and_cleans_its_memory(device):
    config = RunConfig(method="ntd", model="compact", settings={"epochs": 7}, points=0, noise="sym:0.2", device=device)
    result = Experiment(config).run()
    assert result.accuracy > 80
    assert result.memory_purity > 90
    assert result.privileges == ["task boundaries"]


def test_nlocl_learns_the_digits_and_states_what_it_stored(device):
    settings = {"keep_noisy": 5, "minibatch": 32, "epochs": 10}
    result = Experiment(RunConfig(method="nlocl", settings=settings, model="mlp", noise="sym:0.2", device=device)).run()
    assert result.accuracy > 80
    assert result.memory_purity > 90
    assert (result.config["memory"], result.samples_stored, result.privileges) == (None, 15 * 30, [])


@pytest.mark.parametrize("method", QUICK)
def test_one_seed_covers_everything(quick_experiment, method):
    experiments, scores = [], []
    for seed in 3, 3, 4:
        torch.manual_seed(len(experiments))
        experiments.append(quick_experiment(method, seed=seed))
        result = experiments[-1].run()
        scores.append((result.accuracy, result.memory_purity))
    first, again, other = experiments
    torch.testing.assert_close(state_of(first), state_of(again), rtol=0, atol=0)
    assert scores[0] == scores[1]
    assert np.array_equal(first.stream.arrivals.rows, again.stream.arrivals.rows)
    flipped = [set(e.stream.arrivals.rows[e.stream.arrivals.labels != e._truth.labels]) for e in experiments]
    assert flipped[0] == flipped[1] != flipped[2]
    assert not np.array_equal(first.stream.arrivals.rows, other.stream.arrivals.rows)


@pytest.mark.parametrize("method", QUICK)
def test_every_sample_is_seen_once_and_progress_ends_full(quick_experiment, monkeypatch, method):
    experiment, labels, reports = quick_experiment(method), [], []
    observe = Method.observe
    monkeypatch.setattr(Method, "observe", lambda self, x, y, judge: labels.extend(y.tolist()) or observe(self, x, y))
    result = experiment.run(lambda *report: reports.append(report))
    assert labels == experiment.stream.arrivals.labels.tolist()
    assert result.samples_seen == len(labels)
    assert reports[-1][0] == reports[-1][1]


def test_sift_is_not_told_the_task_boundaries(quick_experiment):
    told, untold = quick_experiment("sift"), quick_experiment("sift")
    one_task = replace(untold.stream, task_sizes=[len(untold.stream.arrivals.rows)])
    untold.loop = Loop(untold.core, one_task, Cursor(), skip_bad=False)
    told.run()
    untold.run()
    torch.testing.assert_close(state_of(told), state_of(untold), rtol=0, atol=0)


def test_arbitrary_ids_are_reported_and_true_labels_reach_only_the_metrics(tmp_path):
    def run(prefix, **truth):
        for task, labels in enumerate([[7, 1_000_000], [3]]):
            records = [{"file_name": f"train/{task}/{n + 1}.png", "label": y, **truth} for n, y in enumerate(labels)]
            (tmp_path / f"{prefix}_task{task}.json").write_text(json.dumps(records))
        experiment = Experiment(RunConfig(data="digits", task_lists=tmp_path / prefix, device="cpu"))
        return experiment, experiment.run()

    (blind, blind_result), (told, result) = run("blind"), run("known", true_label=7)
    assert result.classes == [3, 7, 1_000_000]
    assert told.core.method.classes == 3
    assert result.memory_purity == pytest.approx(100 / 3)
    assert blind_result.memory_purity is blind_result.accuracy is None
    torch.testing.assert_close(state_of(blind), state_of(told), rtol=0, atol=0)
