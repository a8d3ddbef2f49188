"""The rivals behind the public learner."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from nlcl_fast import Learner
from nlcl_fast.errors import InputError
from nlcl_fast.methods import METHODS
from tests.learner.helpers import assert_same, blobs, colours, quick
from tests.methods.helpers import PAPERS_AND_OURS, QUICK

LEARNING = {
    "multitask": {"epochs": 3},
    "gdumb": {"epochs": 15},
    "spr": {"batch": 100, "base_batch": 100, "scale": 0.001, "epochs": 10},
    "cnll": {"batch": 100, "minibatch": 16, "epochs": 2},
    "puridiver": {"epochs": 7, "plain_epochs": 3},
    "rainbow": {"epochs": 3},
    "aer": {"batch": 100, "rounds": 2},
}


def small_network(classes=4):
    return nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, classes))


def privileges(method):
    x, _, truth = blobs(12, seed=5)
    return {"l2r": {"trusted": (x, truth)}, "jocor": {"noise_rate": 0.2}}.get(method.partition("+")[2], {})


@pytest.mark.parametrize("method", [name for name in METHODS if name not in PAPERS_AND_OURS])
def test_each_learns_from_wrong_labels(method, device):
    x, y, truth = blobs(1000, wrong=0.2)
    settings = LEARNING.get(method.partition("+")[0], {}) | privileges(method)
    learner = Learner(80, method=method, model=small_network(), device=device, **settings)
    learner.observe(x[:800], y[:800])
    learner.end_task()
    assert (learner.predict(x[800:]) == truth[800:]).mean() > 0.85


@pytest.mark.parametrize("method", [name for name in QUICK if name not in PAPERS_AND_OURS])
@pytest.mark.parametrize("own", [False, True])
def test_new_classes_a_correction_and_a_save_between_other_cuts(tmp_path, method, own):
    x, y = blobs(100)[0], np.arange(100) // 5
    whole = quick(method, model=small_network(20) if own else "linear", **privileges(method))
    cut = copy.deepcopy(whole)
    whole.observe(x, y)
    cut.observe(x[:53], y[:53])
    cut.save(tmp_path / "cut")
    cut = Learner.load(tmp_path / "cut", small_network(20) if own else None, device="cpu")
    cut.observe(x[53:], y[53:])
    for learner in whole, cut:
        learner.end_task()
        learner.relabel(dict.fromkeys(list(learner.remembered())[:1], 7))
        learner.observe(x[:16], y[:16])
    assert_same(whole, cut)
    np.testing.assert_allclose(cut.predict_proba(x).sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "crs+jocor"}, "must be told the share of wrong labels"),
        ({"method": "crs+l2r"}, r"needs trusted=\(x, y\)"),
        ({"method": "crs", "trusted": ([[1.0]], [0])}, "takes no trusted"),
        ({"method": "crs", "noise_rate": 0.2}, "unknown setting 'noise_rate'"),
        ({"method": "ntd+sl"}, r"one of crs, prs, mir, gdumb with one of \+l2r"),
    ],
)
def test_a_method_gets_the_privileges_that_it_declares_and_no_other(options, message):
    with pytest.raises(InputError, match=message):
        Learner(**options)


@pytest.mark.parametrize("method", [name for name in QUICK if "+" not in name or name.startswith("crs")])
@pytest.mark.parametrize("make", [blobs, colours])
def test_pytorchs_default_dtype_and_gradient_mode_change_nothing(method, make):
    (x, y, *_), learners = make(70), []
    granted = privileges(method) | ({"trusted": (x[:12], y[:12])} if "l2r" in method else {})
    try:
        for default in torch.float32, torch.float64:
            torch.set_default_dtype(default)
            learners.append(learner := quick(method, **granted))
            with torch.set_grad_enabled(default is torch.float32):
                learner.observe(x, y)
                learner.end_task()
            assert learner.predict_proba(x).dtype == np.float32
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(*learners)
