import json

import pytest

from nlcl_fast.data.task_lists import read_task_lists
from nlcl_fast.errors import InputError
from tests.data.helpers import labels_of, numbered_dataset, samples_of

PREFIX = "cifar10_train_blurry10_symN40_rand1_cls2"


def record(klass, position, label, part="train", **extra):
    return {"klass": f"class{klass}", "file_name": f"{part}/class{klass}/{position:04}.png", "label": label, **extra}


def write(folder, *tasks, prefix=PREFIX, encoding="utf-8"):
    for number, task in enumerate(tasks):
        (folder / f"{prefix}_task{number}.json").write_text(json.dumps(task), encoding=encoding)


def read(folder, seed=0):
    return read_task_lists(numbered_dataset(), folder / PREFIX, seed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("labels", [(7, 1_000_000, 3), ("owl", "fox", "bee")])
def test_any_ids_come_back_as_they_were_given(tmp_path, labels, encoding):
    first, second, third = labels
    write(tmp_path, [record(2, 5, first), record(4, 1, second, unused=1)], [record(9, 100, third)], encoding=encoding)
    stream, truth = read(tmp_path)
    given = {
        row: stream.arrivals.classes[label]
        for row, label in zip(stream.arrivals.rows, stream.arrivals.labels, strict=True)
    }
    assert given == {42: first, 4: second, 999: third}
    assert (len(stream.arrivals.classes), stream.task_sizes) == (3, [2, 1])
    assert truth.labels is truth.test is None


def test_each_task_is_shuffled_by_the_seed(tmp_path):
    write(tmp_path, *[[record(klass, n, klass) for n in range(1, 40)] for klass in range(10)], [])
    first, again, other = (read(tmp_path, seed)[0] for seed in (1, 1, 2))
    assert first.arrivals.labels.tolist() == sorted(first.arrivals.labels)
    assert first.arrivals.rows.tolist() == again.arrivals.rows.tolist() != other.arrivals.rows.tolist()
    stored = read_task_lists(numbered_dataset(), tmp_path / PREFIX, 1, shuffle=False)[0].arrivals.rows.tolist()
    assert stored[:39] == sorted(first.arrivals.rows[:39])


def test_true_labels_name_the_test_classes_but_add_none(tmp_path):
    write(tmp_path, [record(0, 1, 8, true_label=8)], [record(1, 1, 6, true_label=6)], [record(2, 1, 6, true_label=5)])
    stream, truth = read(tmp_path)
    assert stream.arrivals.classes == [6, 8]
    assert truth.labels.tolist() == [1, 0, -1]
    assert labels_of(truth.test) == [8, 6, 5] * 3


def test_published_test_lists_are_found(tmp_path):
    write(tmp_path, [record(0, 1, 8), record(1, 1, 6)])
    write(tmp_path, [record(0, 3, 8, "test")], [record(1, 2, 6, "test")], prefix="cifar10_test_rand1_cls2")
    test = read(tmp_path)[1].test
    assert (samples_of(test).flatten().tolist(), labels_of(test)) == ([2, 1], [8, 6])


def test_whole_numbers_written_with_a_point(tmp_path):
    write(tmp_path, [record(0, 1, 8.0), record(1, 1, 6)])
    assert repr(read(tmp_path)[0].arrivals.classes) == "[6, 8]"


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ([record(0, 1, 0), {"file_name": "train/class0/1.png"}], "task0.json, record 2, label: Field required"),
        ([record(0, 1, 0.5)], "record 1, label"),
        ([record(0, 101, 0)], "record 1: 'train/class0/0101.png' names no picture"),
        ([record(0, 0, 0)], "names no picture"),
        ([record(0, 1, 0, "test")], "names no picture"),
        ([record(0, 1, 0), record(0, 2, "0")], "mix numbers and text"),
        ([record(0, 1, 0, true_label="0")], "mix numbers and text"),
        ({"label": 0}, "task0.json: Input should be a valid list"),
    ],
)
def test_a_bad_record_is_located(tmp_path, task, message):
    write(tmp_path, task)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_missing_and_damaged_files(tmp_path):
    with pytest.raises(InputError, match="there is no task list"):
        read(tmp_path)
    write(tmp_path, [], [], [])
    (tmp_path / f"{PREFIX}_task0.json").write_text("[{")
    with pytest.raises(InputError, match=r"task0\.json is not a readable JSON file: .* line 1"):
        read(tmp_path)
    (tmp_path / f"{PREFIX}_task1.json").unlink()
    with pytest.raises(InputError, match=r"task1\.json is missing"):
        read(tmp_path)
