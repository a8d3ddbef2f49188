import numpy as np
import pytest

from nlcl_fast.data.stream import generate_stream
from nlcl_fast.errors import InputError
from tests.data.helpers import numbered_dataset


def confusion(dataset, kind, rate=0.4):
    stream, truth = generate_stream(dataset, 0, noise=(kind, rate))
    counts = np.zeros((len(dataset.train.classes),) * 2, int)
    np.add.at(counts, (truth.labels, stream.arrivals.labels), 1)
    return counts


def per_task(stream, labels):
    """Counts by task and class."""
    return np.array([np.bincount(part, minlength=10) for part in np.split(labels, np.cumsum(stream.task_sizes)[:-1])])


def test_nothing_is_changed_unasked():
    stream, truth = generate_stream(numbered_dataset(), 0)
    assert stream.arrivals.rows.tolist() == list(range(1000))
    assert np.array_equal(stream.arrivals.labels, truth.labels)


def test_symmetric_noise_flips_an_exact_share_to_every_other_class():
    counts = confusion(numbered_dataset(each=250), "sym")
    assert counts.diagonal().tolist() == [150] * 10
    assert counts.min() > 0


def test_asymmetric_noise_goes_to_look_alikes_and_never_chains():
    expected = 100 * np.eye(10, dtype=int)
    for source, wrong in (9, 1), (2, 0), (3, 5), (5, 3), (4, 7):
        expected[source, [source, wrong]] = 60, 40
    assert np.array_equal(confusion(numbered_dataset(), "asym"), expected)


def test_pair_noise_goes_to_the_next_class():
    assert np.array_equal(confusion(numbered_dataset(), "pair"), 60 * np.eye(10) + 40 * np.roll(np.eye(10), 1, 1))


def test_superclass_noise_stays_in_the_superclass():
    dataset = numbered_dataset("cifar100", 100)
    counts = confusion(dataset, "superclass")
    assert sorted(label for group in dataset.traits.superclasses for label in group) == list(range(100))
    assert np.flatnonzero(counts[4]).tolist() == [4, 30, 55, 72, 95]
    assert counts.diagonal().tolist() == [60] * 100
    with pytest.raises(InputError, match="cifar10 has no superclass noise"):
        confusion(numbered_dataset(), "superclass")


@pytest.mark.parametrize("cut_by_truth", [False, True])
def test_disjoint_tasks_are_pure_in_the_label_that_cuts_them(cut_by_truth):
    stream, truth = generate_stream(numbered_dataset(), 0, noise=("sym", 0.4), tasks=5, cut_by_truth=cut_by_truth)
    cutting, other = (truth.labels, stream.arrivals.labels) if cut_by_truth else (stream.arrivals.labels, truth.labels)
    assert (per_task(stream, cutting) > 0).sum(1).tolist() == [2] * 5
    assert (per_task(stream, other) > 0).sum(1).min() > 2
    assert sorted(stream.arrivals.rows) == list(range(1000))


def test_blurry_tasks_share_out_a_minority():
    stream, _ = generate_stream(numbered_dataset(each=200), 0, tasks=5, blur=0.1)
    assert np.sort(per_task(stream, stream.arrivals.labels)).tolist() == [[5] * 8 + [180] * 2] * 5


def test_tasks_need_not_divide_the_classes_but_cannot_outnumber_them():
    assert generate_stream(numbered_dataset(), 0, tasks=3)[0].task_sizes == [400, 300, 300]
    assert generate_stream(numbered_dataset(), 0, tasks=1, blur=0.1)[0].task_sizes == [1000]
    with pytest.raises(InputError, match="10 classes cannot fill 11 tasks"):
        generate_stream(numbered_dataset(), 0, tasks=11)
