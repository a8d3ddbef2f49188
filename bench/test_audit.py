"""Finding MNIST's wrong labels, beside cleanlab with five-fold cross-validation of the same network."""

import time

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy

import nlcl_fast
from bench.mnist import experiment, needs_data, tensors
from nlcl_fast.learner.scores import ScoreLog
from nlcl_fast.models import build_model
from nlcl_fast.runs.experiment import Experiment


def cross_validated(x, y, epochs, engine):
    """Under the same precision as ours."""
    x, y, probabilities = x.to(engine.device), y.to(engine.device), torch.empty(len(y), 10)
    for fold in range(5):
        model, held_out = build_model("mlp", x.shape[1:], 10, fold).to(engine.device), torch.arange(len(y)) % 5 == fold
        optimiser, rows = torch.optim.Adam(model.parameters(), 1e-3, fused=True), (~held_out).nonzero()[:, 0]
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * -(-len(rows) // 256))
        for _ in range(epochs):
            for batch in rows[torch.randperm(len(rows))].split(256):
                engine.descend(cross_entropy(engine.forward(model, x[batch]).float(), y[batch]), optimiser)
                schedule.step()
        probabilities[held_out] = engine.infer(model, x[held_out]).float().softmax(1).cpu()
    return probabilities.numpy()


@needs_data
@pytest.mark.parametrize("noise", ["sym:0.4", "asym:0.4"])
def test_beside_cleanlab(tmp_path, note, noise):
    from cleanlab.rank import get_label_quality_scores

    for batch in 16, 128:
        run, start = experiment(data="mnist", noise=noise, model="mlp", settings={"batch": batch}), time.perf_counter()
        (folder := tmp_path / str(batch)).mkdir()
        run.run(folder=folder)
        audit, wrong = nlcl_fast.audit(folder), run._truth.labels != run.stream.arrivals.labels
        found = f"AUROC {roc_auc_score(wrong, audit.probability_wrong):.4f} in {time.perf_counter() - start:.1f} s"
        note(f"{noise}, sift with batch {batch}: {found}; noise {audit.noise_rate:.1%} for {wrong.mean():.1%}")
        assert len(audit) == len(wrong)

    x, y = tensors(run.stream.arrivals, run.core.form)
    for epochs in 2, 5, 10:
        start = time.perf_counter()
        probabilities = cross_validated(x, y, epochs, run.core.engine)
        qualities = [
            get_label_quality_scores(y.numpy(), probabilities, method=m)
            for m in ("self_confidence", "normalized_margin")
        ]
        best = max(roc_auc_score(~wrong, quality) for quality in qualities)
        note(f"{noise}, cleanlab with {epochs} epochs: AUROC {best:.4f} in {time.perf_counter() - start:.1f} s")


@pytest.mark.parametrize("method", ["sift", "crs", "ntd", "nlocl", "sift on vectors"])
def test_the_share_of_training_that_recording_takes(tmp_path, monkeypatch, note, method):
    """Timed inside one run, since two runs differ by more than it costs."""
    options, spent = {"method": method.split()[0], "points": 0, "settings": {"scale": 0.25}}, []
    if method.endswith("vectors"):
        labels = np.random.default_rng(0).integers(100, size=100_000)
        np.savez(tmp_path / "x.npz", x=(torch.randn(100, 384)[labels] + torch.randn(100_000, 384)).numpy(), y=labels)
        options["data"] = str(tmp_path / "x.npz")
    run = Experiment.of(options)

    def counted(call):
        def wrapper(*arguments):
            start, result = time.perf_counter(), call(*arguments)
            spent.append((time.perf_counter() - start) * (run._meter._stage == "stream"))
            return result

        return wrapper

    monkeypatch.setattr(ScoreLog, "add", counted(ScoreLog.add))
    monkeypatch.setattr(run.core.method_type, "predict", counted(run.core.method_type.predict))
    result = run.run(folder=tmp_path)
    note(f"recording scores, {method}: {sum(spent) / result.train_seconds:.1%} of {result.train_seconds:.1f} s")
    assert spent
