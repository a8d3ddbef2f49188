from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from nlcl_fast import Learner
from nlcl_fast.errors import InputError
from nlcl_fast.methods import base
from tests.learner.helpers import assert_same, blobs, colours, quick
from tests.methods.helpers import PAPERS_AND_OURS
from tests.tape import TapeRecorder, treat_cpu_as_device


def test_it_learns_drifting_vectors_in_any_units_through_wrong_labels(device):
    units = np.float32(10) ** np.arange(-6, 6)
    x, y, truth = blobs(3000, 20, wrong=0.3)
    order, learner = np.argsort(y // 4, kind="stable"), Learner(200, device=device)
    learner.observe(x[order] * units, y[order])
    tests, _, answers = blobs(500, 20, seed=1)
    assert (learner.predict(tests * units) == answers).mean() > 0.93
    assert np.mean([truth[order[at]] == label for at, label in learner.remembered().items()]) > 0.9


@pytest.mark.parametrize("rows", [[0], [300], range(3, 600, 100)], ids=["first", "later", "several"])
def test_wild_values_do_not_flatten_the_rest(rows):
    (x, y, _), learner = blobs(1000), Learner()
    x[list(rows)] = -9999
    learner.observe(x[:600], y[:600])
    assert (learner.predict(x[600:]) == y[600:]).mean() > 0.97


def test_one_odd_first_picture_does_not_decide_the_form():
    (x, y), small, floating = colours(16), quick(), quick()
    small.observe([Image.new("RGB", (1, 1)), *map(Image.fromarray, x[1:])], y)
    floating.observe(x * np.arange(16).clip(0, 1.0)[:, None, None, None], y)
    assert (small._core.form.shape, floating._core.form.unit_range) == ((3, 8, 8), False)


def test_two_classes_with_a_curved_boundary():
    x = np.random.default_rng(0).normal(size=(4000, 2))
    truth = np.where(x[:, 0] * x[:, 1] > 0, "same", "differ")
    learner = Learner()
    learner.observe(x[:3000], np.where(np.arange(3000) % 4, truth[:3000], np.flip(truth[:3000])))
    assert (learner.predict(x[3000:]) == truth[3000:]).mean() > 0.88


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
@settings(max_examples=5)
@given(cuts=st.lists(st.integers(0, 90), max_size=8))
def test_how_the_stream_is_cut_does_not_matter(method, cuts):
    x, y, _ = blobs(90, 40)
    whole, cut = quick(method), quick(method)
    whole.observe(x, y)
    for part in np.split(np.arange(90), sorted(cuts)):
        cut.observe(x[part], y[part])
        if cut.samples_seen:
            cut.predict(x[:2])
    assert_same(whole, cut)


def test_tensors_arrays_and_pil_pictures_are_the_same_samples():
    x, y = colours(40)
    as_tensor = torch.from_numpy(x).permute(0, 3, 1, 2)
    forms = [
        x,
        as_tensor,
        as_tensor.contiguous(),
        list(x),
        list(as_tensor),
        x.astype(np.int64),
        list(map(Image.fromarray, x)),
    ]
    learners = [quick() for _ in forms]
    for learner, samples, labels in zip(
        learners, forms, [y, torch.from_numpy(y), list(y), pd.Series(y), 1.0 * y] * 2, strict=False
    ):
        learner.observe(samples, labels)
    expected = learners[0].predict_proba(x)
    for learner, samples in zip(learners, [as_tensor / 255, *forms], strict=False):
        np.testing.assert_array_equal(learner.predict_proba(samples), expected)


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
@pytest.mark.parametrize(
    "prepare", [lambda x: x / 255, lambda x: (x - 90.0) * 7, lambda x: x[..., :2], lambda x: x[..., 0]]
)
def test_other_kinds_of_picture(method, prepare):
    (x, y), learner = colours(40), quick(method)
    learner.observe(prepare(x), y)
    learner.end_task()
    np.testing.assert_allclose(learner.predict_proba(prepare(x)).sum(1), 1, rtol=1e-5)


def test_pil_pictures_of_any_size_and_mode():
    (x, y), learner = colours(200), Learner(size=8)
    pictures = [
        Image.fromarray(p).resize((9 + n % 7, 30)).convert(["RGB", "RGBA", "CMYK", "P"][n % 4]) for n, p in enumerate(x)
    ]
    learner.observe(pictures, y)
    assert (learner.predict(pictures) == y).mean() > 0.9


@pytest.mark.parametrize(
    ("grey", "mirror", "mirrors"), [(False, None, True), (True, None, False), (True, True, True), (False, False, False)]
)
def test_grey_pictures_are_not_mirrored_unless_asked(grey, mirror, mirrors):
    (x, y), learner = colours(16), quick(mirror=mirror)
    learner.observe(x[..., [0, 0, 0]] if grey else x, y)
    assert learner._core.style.mirrors == mirrors


@pytest.mark.parametrize("names", [[7, 1_000_000, 3], ["owl", "fox", "bee"], [-1, 2**70, "007"], ["NA", "nan", "None"]])
def test_labels_come_back_as_they_were_given(tmp_path, names):
    (x, y, _), learner = blobs(300, 3), Learner()
    learner.observe(x, [names[label] for label in y])
    learner.save(tmp_path / "learner")
    for opened in learner, Learner.load(tmp_path / "learner"):
        assert repr(opened.classes) == repr([names[label] for label in dict.fromkeys(y)])
        assert repr(opened.predict(x[:9]).tolist()) == repr([names[label] for label in y[:9]])
        assert opened.predict_proba(x).shape == (300, 3)


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
@pytest.mark.parametrize("model", ["mlp", "resnet32-ntd"])
def test_more_outputs_leave_the_old_ones_as_they_were(method, model):
    x, learner = colours(32)[0], quick(method, model=model, precision="float32")
    learner.observe(x, np.arange(32) % 16)
    before = learner.predict_proba(x)
    learner.relabel({next(iter(learner.remembered())): "new"})
    after = learner.predict_proba(x)[:, :16]
    assert learner._core.method.classes == 32
    np.testing.assert_allclose(after / after.sum(1, keepdims=True), before, atol=1e-5)


def test_ten_thousand_classes_in_a_memory_of_fifty():
    learner, x = Learner(50, batch=1024, first_batch=1024), np.random.default_rng(0).normal(size=(10_000, 4))
    learner.observe(x, np.arange(10_000))
    learner.flush()
    assert learner.predict_proba(x[:3]).shape == (3, 10_000)
    assert len(set(learner.remembered().values())) == 50


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
def test_graphs_survive_new_classes_and_a_growing_memory(monkeypatch, method):
    treat_cpu_as_device(monkeypatch)
    monkeypatch.setattr(base, "FIRST_SLOTS", 48)
    x, y = blobs(400)[0], np.arange(400) // 20
    replayed, eager = quick(method, 150, batch=8), quick(method, 150, batch=8)
    for learner in replayed, eager:
        learner._core.engine.recorder = TapeRecorder(captures=learner is replayed)
        learner.observe(x, y)
        learner.end_task()
    assert replayed._core.engine.recorder.replays > 10
    assert_same(replayed, eager)


def test_one_colour_picture_is_not_taken_for_several_grey_ones():
    (x, y), learner = colours(16), quick(size=8)
    learner.observe(x, y)
    assert len(learner.predict(x[:3, :, :, :1])) == 3
    for picture in x[0], x[0].transpose(2, 0, 1):
        with pytest.raises(InputError, match="may be one picture or several"):
            learner.predict(picture)


def test_pictures_too_large_for_the_memory():
    with pytest.raises(InputError, match="would take more than 8 GiB"):
        Learner().observe(np.zeros((1, 4000, 4000, 3), np.uint8), [0])


def test_a_large_memory_grows_as_it_fills():
    learner = Learner(10_000_000, model="linear", batch=1024, first_batch=1024)
    learner.observe(*blobs(5120)[:2])
    assert (list(learner.remembered()), learner._core.method.memory.capacity) == (list(range(5120)), 8192)


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
def test_a_stream_of_one_sample(method):
    learner = quick(method)
    with pytest.raises(InputError, match="has seen no samples"):
        learner.predict([[1.0, 2.0]])
    learner.observe([[1.0, 2.0]], ["only"])
    assert learner.predict([[3.0, 4.0]]).tolist() == ["only"]
    learner.end_task()
    assert learner.predict_proba([[3.0, 4.0]]).tolist() == [[1]]
    assert learner.predict(np.empty((0, 2))).shape == (0,)


@pytest.mark.parametrize("observed", [3, 21])
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones((2, 5)), [0, 9], "vectors of width 12, but these samples are 5"),
        (np.ones((2, 3, 8, 8)), [0, 9], "vectors of width 12"),
        ([Image.new("L", (4, 4))], [9], "not pictures"),
        (np.ones(12), [9], "must be a batch of vectors"),
        (np.ones((2, 12)), [9], "2 samples, but 1 labels"),
        (np.ones((1, 12)), 9, "labels must be a sequence"),
        (np.ones((2, 12)), [9, 0.5], "label 1 is 0.5"),
        (np.ones((2, 12)), [9, None], "label 1 is None"),
        (np.ones((2, 12)), [9, np.nan], "label 1 is nan"),
        (np.ones((2, 12)), [9, "9"], "mix numbers and text"),
        (np.ones((2, 12)) * [[1], [np.inf]], [9, 9], "sample 1 holds NaN, infinity"),
        (["a.png"], [9], "not text"),
        (np.zeros((100_001, 12)), range(100_001), "the limit is 100,000"),
    ],
)
def test_a_refused_batch_changes_nothing(observed, x, y, message):
    learner = quick()
    learner.observe(*blobs(observed)[:2])
    before = deepcopy(learner)
    with pytest.raises(InputError, match=message):
        learner.observe(x, y)
    assert_same(learner, before)


def test_a_refused_first_batch_fixes_nothing():
    learner = quick(model="compact")
    with pytest.raises(InputError, match="compact takes pictures"):
        learner.observe(np.ones((2, 5)), [0, 1])
    learner.observe(*colours(2))
    assert learner.samples_seen == 2


def test_the_caller_keeps_its_memory_modes_and_random_state():
    x, y, _ = blobs(44)
    plain, guarded, state, buffer = quick(), quick(), torch.get_rng_state(), torch.empty(4, 12)
    plain.observe(x, y)
    with torch.inference_mode():
        for rows in np.split(np.arange(44), 11):
            guarded.observe(buffer.copy_(torch.from_numpy(x[rows])), y[rows])
    assert_same(plain, guarded)
    assert torch.equal(state, torch.get_rng_state())


def test_a_data_frames_columns_are_matched_by_name():
    x, y, _ = blobs(40, features=3)
    frame, learner = pd.DataFrame(x, columns=["a", "b", "c"]), quick()
    learner.observe(frame, y)
    np.testing.assert_array_equal(learner.predict_proba(frame[["c", "a", "b"]]), learner.predict_proba(x))
    with pytest.raises(InputError, match=r"columns differ .* \['c', 'd'\]"):
        learner.predict(frame.rename(columns={"c": "d"}))


def test_datasets_loaders_iterables_and_files_are_the_same_stream(tmp_path):
    x, y, _ = blobs(300)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    dataset, outcomes = TensorDataset(torch.from_numpy(x), torch.from_numpy(y)), []
    for source in dataset, DataLoader(dataset, 7), zip(x, y, strict=True), [(x, y)], tmp_path / "data.npz":
        learner = quick(classes=range(4))
        learner.learn_from(source)
        outcomes.append(learner.predict_proba(x))
    assert all(np.array_equal(outcome, outcomes[0]) for outcome in outcomes)
    with pytest.raises(InputError, match="only once"):
        learner.learn_from(zip(x, y, strict=True), passes=2)


@pytest.mark.parametrize("method", PAPERS_AND_OURS)
def test_corrected_labels_are_replayed(method):
    x, y, _ = blobs(35)
    learner = quick(method)
    learner.observe(x, y, items=[f"row {n}" for n in range(35)])
    first, *_, last = learner.remembered()
    expected = learner.remembered() | {first: "new", last: 2}
    with pytest.raises(InputError, match="'row 99' is not in the learner's memory"):
        learner.relabel({first: 1, "row 99": 1})
    learner.relabel({first: "new", last: 2})
    assert learner.remembered() == expected
    learner.observe(*blobs(64, seed=1)[:2])
    assert learner.remembered()[first] == "new"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": 0}, "memory 0"),
        ({"model": "vgg"}, "unknown model 'vgg'"),
        ({"method": "magic"}, "unknown method"),
        ({"epochs": 3}, "unknown setting 'epochs'"),
        ({"frozen": True}, "only a timm/ model or your own module"),
        ({"model": torch.nn.Linear(2, 2).double()}, "must be float32"),
        ({"model": torch.nn.LazyLinear(2)}, "already run once"),
        ({"model": torch.nn.Conv2d(3, 3, 8), "method": "nlocl"}, "must have a torch.nn.Linear"),
        ({"size": 5000}, "size"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        Learner(**options)
