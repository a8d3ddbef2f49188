import csv
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import nlcl_fast
from nlcl_fast import Learner
from nlcl_fast.errors import InputError
from nlcl_fast.learner import scores
from nlcl_fast.learner.audit import Audit
from nlcl_fast.learner.doubts import doubts
from nlcl_fast.runs.experiment import Experiment
from tests.commands import nlcl
from tests.learner.helpers import blobs

NAMES = np.array(["=1+1", "owl", "@fox", "007"])


@pytest.fixture
def table(tmp_path):
    """Three tenths of the owls are labelled as foxes, and no other label is wrong."""
    x, _, truth = blobs(2000)
    given = np.where((truth == 1) & (np.arange(2000) % 10 < 3), 2, truth)
    pd.DataFrame(x).assign(label=NAMES[given]).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv", given != truth


def test_the_command_finds_the_wrong_labels_with_the_data_and_without(tmp_path, table):
    path, wrong = table
    Experiment.of({"data": str(path), "passes": 2}).run(folder=tmp_path / "run")
    done = nlcl("audit", tmp_path / "run")
    header, *rows = csv.reader(done.stdout.splitlines())
    assert (header, len(rows)) == (["item", "given", "suggested", "probability_wrong"], 2000)
    assert {tuple(row[1:3]) for row in rows[:100]} == {("'@fox", "owl")}
    assert {row[1] for row in rows} == {"'=1+1", "owl", "'@fox", "007"}
    assert [float(row[3]) for row in rows] == sorted((float(row[3]) for row in rows), reverse=True)
    assert "labelled '@fox' look like 'owl'" in done.stderr

    rescored = nlcl_fast.audit(tmp_path / "run")
    path.write_text(path.read_text().replace("owl", "007", 1))
    changed = nlcl_fast.audit(tmp_path / "run")
    assert (rescored.basis, "it has changed" in changed.basis) == ("the final model", True)
    for audit in rescored, changed:
        assert roc_auc_score(wrong, audit.probability_wrong) > 0.98
        assert audit.noise_rate == pytest.approx(wrong.mean(), abs=0.025)
    assert rescored.confusions[0] == ("@fox", "owl", pytest.approx(wrong.sum(), rel=0.15))


@pytest.mark.parametrize("method", ["sift", "crs", "ntd"])
def test_a_score_comes_from_before_its_sample_was_learned(tmp_path, method):
    x, y, _ = blobs(48)
    options = {"first_batch": 16} if method == "sift" else {}
    learner = Learner(method=method, model="mlp", batch=16, scores=tmp_path / "scores", precision="float32", **options)
    learner.observe(x[:32], y[:32])
    learner._core.method.views.observe = lambda *_, **__: None  # The features' scaling would move first.
    expected = learner.predict_proba(x[32:])[np.arange(16), [learner.classes.index(label) for label in y[32:]]]
    learner.observe(x[32:], y[32:])
    recorded, items = scores.read_scores(tmp_path / "scores", learner._core.score_log.sync())
    assert items == list(range(48))
    assert np.exp(recorded["log_label"][32:]) == pytest.approx(expected, abs=1e-4)


def test_a_learner_that_is_loaded_neither_loses_nor_repeats_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "_BLOCK_LOGITS", 1000)
    (x, y, _), items, path = blobs(600, wrong=0.2), [f"row\n{n}" for n in range(600)], tmp_path / "scores"
    learner = Learner(scores=path)
    learner.observe(x[:203], y[:203], items[:203])
    learner.save(tmp_path / "learner")
    learner.observe(x[203:], y[203:], items[203:])
    learner.flush()
    assert 0 < len(learner._core.score_log._labels) < 64
    expected = list(learner.audit())

    learner = Learner.load(tmp_path / "learner", scores=path)
    learner.observe(x[203:], y[203:], items[203:])
    learner.flush()
    assert list(learner.audit()) == expected
    assert sorted(finding.item for finding in expected) == sorted(items)
    assert learner.audit(x, y).noise_rate == pytest.approx(0.2, abs=0.07)

    path.write_bytes(path.read_bytes()[1:])
    for call, message in [
        (lambda: Learner.load(tmp_path / "learner", scores=path), "missing or damaged"),
        (lambda: Learner(scores=path), "exists; remove it"),
        (lambda: Learner.load(tmp_path / "learner").audit(), "no scores are being recorded"),
        (lambda: learner.audit(x[:1], ["new"]), "never seen the label 'new'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_method_without_a_model_on_arrival_needs_the_data(tmp_path, table):
    Experiment.of({"data": str(table[0]), "method": "gdumb", "memory": 50, "settings": {"epochs": 1}}).run(
        folder=tmp_path
    )
    assert len(nlcl_fast.audit(tmp_path)) == 2000
    assert "its data must be read again" in nlcl("audit", tmp_path, "--no-rescore").stderr


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("rate", [0, 0.3])
def test_probabilities_are_calibrated_even_if_the_classifier_is_not(classes, rate):
    truth = torch.randint(classes, (8000,))
    labels = truth.where(torch.rand(8000) >= rate, (truth + torch.randint(1, classes, (8000,))) % classes)
    timid = 0.5 * (torch.randn(8000, classes) + (3 + np.log10(classes)) * torch.eye(classes)[truth])
    wrong = doubts(scores.opinions_of(timid, labels), classes, np.zeros(8000, bool)).wrong
    assert wrong.mean() == pytest.approx(rate, abs=0.03)
    assert np.abs(wrong - (labels != truth).numpy()).mean() < 0.05


def test_a_memory_that_is_known_by_heart_does_not_hide_the_noise():
    truth = torch.randint(10, (8000,))
    labels = truth.where(torch.rand(8000) >= 0.4, (truth + torch.randint(1, 10, (8000,))) % 10)
    memory = (labels == truth).nonzero()[:500, 0]
    logits = torch.randn(8000, 10) + 4 * torch.eye(10)[truth]
    logits[memory, truth[memory]] += 5
    audit = partial(Audit.of, scores.opinions_of(logits, labels), range(8000), range(10), "a model")
    assert audit().noise_rate < 0.36
    assert audit(set(memory.tolist())).noise_rate == pytest.approx(0.4, abs=0.025)
