"""The command on a user's own files."""

import csv
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from nlcl_fast import Learner
from nlcl_fast.learner import storage
from nlcl_fast.runs.config import RunConfig
from nlcl_fast.runs.experiment import Experiment
from nlcl_fast.runs.streams import open_stream
from tests.commands import nlcl
from tests.learner.helpers import blobs, colours
from tests.test_cli import _in_an_empty_folder  # noqa: F401

NAMES = "red", "green", "=blue"


def write_pictures(folder, count, suffix="png", seed=0):
    paths = []
    for number, (pixels, label) in enumerate(zip(*colours(count, 12, seed), strict=True)):
        paths.append(Path(folder, NAMES[label], f"{number}.{suffix}"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(paths[-1])
    return paths


def write_table(name, x, y):
    header = ",".join(f"f{n}" for n in range(x.shape[1])) + ",label"
    np.savetxt(name, np.c_[x, y], ["%.4f"] * x.shape[1] + ["%d"], ",", header=header, comments="")


def result(run="run"):
    return json.loads(Path(run, "result.json").read_text())


def printed(*arguments):
    done = nlcl(*arguments)
    assert done.exit_code == 0, done.stderr
    return list(csv.reader(done.stdout.splitlines()))


def test_from_a_folder_to_predictions_and_an_export():
    write_pictures("data/train", 60)
    tests = write_pictures("data/test", 12, seed=1)
    assert "sorted" not in nlcl("train", "data", "--passes", "3", "--out", "run").stderr
    assert (
        result().items()
        >= {"accuracy": 100, "memory_purity": None, "samples_seen": 180, "classes": sorted(NAMES)}.items()
    )

    header, *rows = printed("predict", "run", "data/test")
    assert header == ["item", "label", "confidence"]
    expected = {f"{p.parent.name}/{p.name}".replace("=", "'="): p.parent.name.replace("=", "'=") for p in tests}
    assert {item: label for item, label, _ in rows} == expected
    assert printed("predict", "run", str(tests[0]))[1][0] == str(tests[0])
    assert (
        "takes a batch of pictures" in nlcl("predict", "run", (write_table("t.csv", *blobs(3)[:2]), "t.csv")[1]).stderr
    )

    assert nlcl("export", "run", "model.pt2").exit_code == 0
    assert torch.export.load("model.pt2").module()(torch.zeros(1, 3, 40, 30, dtype=torch.uint8)).shape == (1, 3)
    assert "model.pt2 exists" in nlcl("export", "run", "model.pt2").stderr


@pytest.mark.parametrize("remedy", ["skip", "repair"])
def test_a_damaged_picture(remedy):
    paths = write_pictures("data", 10, "jpg")
    whole = paths[4].read_bytes()
    paths[4].write_bytes(whole[: len(whole) // 2])
    done = nlcl("train", "data", "--out", "run")
    assert done.exit_code == 2
    assert f"{paths[4]}: it is damaged" in done.stderr.splitlines()[-1]

    if remedy == "repair":
        paths[4].write_bytes(whole)
    done = nlcl("train", "--resume", "--out", "run", *["--skip-bad"] * (remedy == "skip"))
    assert done.stderr.count("Skipped") == len(result()["skipped"]) == (remedy == "skip")
    good = [path for path in paths if path != paths[4] or remedy == "repair"]
    assert Learner.load("run").remembered() == {f"{p.parent.name}/{p.name}": p.parent.name for p in good}


def test_names_that_are_not_utf8_and_a_folder_named_like_a_data_set():
    paths = write_pictures("digits", 6)
    paths[0].rename(paths[0].with_name(os.fsdecode(b"caf\xe9.png")))
    paths[0].parent.rename(os.fsdecode(b"digits/\xe9t\xe9"))
    assert "write ./digits for the path" in nlcl("train", "digits").stderr
    assert nlcl("train", "./digits", "--out", "run").exit_code == 0
    assert b"\xe9t\xe9/caf\xe9.png,\xe9t\xe9\n" in nlcl("memory", "run").stdout_bytes


def test_a_sorted_table_is_pointed_out_and_a_test_set_is_matched_by_text():
    x, y, _ = blobs(400)
    write_table("sorted.csv", x[y.argsort()], np.sort(y))
    np.savez("test.npz", x=x, y=y)
    assert "sorted by label" in nlcl("train", "sorted.csv").stderr
    assert (
        "sorted by label" not in nlcl("train", "sorted.csv", "--shuffle", "--test", "test.npz", "--out", "run").stderr
    )
    assert result()["accuracy"] > 95
    np.savez("test.npz", x=x, y=y + 10)
    assert "share no label" in nlcl("train", "sorted.csv", "--test", "test.npz").stderr


def test_a_finished_run_takes_corrections_and_goes_on_with_new_classes():
    x, y, _ = blobs(900, 5)
    np.savez("old.npz", x=x[y < 3], y=y[y < 3])
    write_table("new.csv", x[y > 1], y[y > 1])
    write_table("test.csv", x, y)
    nlcl("train", "old.npz", "--out", "first", "--memory", "60")

    rows = printed("memory", "first")
    rows[1][1] = str((int(rows[1][1]) + 1) % 3)
    Path("fixes.csv").write_text("\n".join(map(";".join, rows)))
    assert "Corrected 1 label" in nlcl("relabel", "first", "fixes.csv").stdout
    assert printed("memory", "first") == rows
    Path("fixes.csv").write_text("item,label\nnowhere,1\n")
    assert "'nowhere' is not in the learner's memory" in nlcl("relabel", "first", "fixes.csv").stderr

    before = Path("first/learner.safetensors").read_bytes()
    assert "cannot be chosen" in nlcl("train", "new.csv", "--from", "first", "--memory", "9").stderr
    assert "already holds a run" in nlcl("train", "new.csv", "--from", "first", "--out", "first").stderr
    nlcl("train", "new.csv", "--from", "first", "--test", "test.csv", "--out", "run")
    assert result()["classes"] == [0, 1, 2, "3", "4"]
    assert result()["accuracy"] > 90
    assert Path("first/learner.safetensors").read_bytes() == before


def test_a_second_table_with_the_same_items_labels_as_floats_and_a_bad_row():
    x, y, _ = blobs(80)
    write_table("first.csv", x[:40], y[:40])
    x[50, 3] = np.nan
    write_table("second.csv", x[40:], y[40:])
    Path("second.csv").write_text(re.sub(r"(\d)\n", r"\1.0\n", Path("second.csv").read_text()))
    nlcl("train", "first.csv", "--out", "first")
    assert "line 12, column 'f3'" in nlcl("train", "second.csv", "--from", "first", "--out", "run", "--skip-bad").stderr
    assert (result()["classes"], result()["samples_seen"]) == (["0", "1", "2", "3"], 79)
    assert len(printed("predict", "run", "second.csv", "--skip-bad")) == 40

    Path("fixes.csv").write_text("item,label\n0 (source 2),owl\n")
    assert "New classes: ['owl']" in nlcl("relabel", "run", "fixes.csv").stdout
    remembered = Learner.load("run").remembered()
    assert (len(remembered), remembered["0"], remembered["0 (source 2)"]) == (79, str(y[0]), "owl")


def test_task_lists_give_the_same_run_from_files_as_from_arrays():
    arrays, _, _ = open_stream(RunConfig(data="digits"), RunConfig(data="digits").columns)
    part, records = arrays.arrivals, []
    for label in range(3):
        for number, pixels in enumerate(part.samples.examples(part.rows[part.labels == label][:12]), 1):
            records.append({"file_name": f"train/{label}/{number:04}.png", "label": number % 2, "true_label": 0})
            Path("files", records[-1]["file_name"]).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[0].numpy()).save(Path("files", records[-1]["file_name"]))
    Path("list_task0.json").write_text(json.dumps(records))
    for data in "digits", "files":
        nlcl("train", data, "--task-lists", "list", "--out", f"from-{data}")
    first, second = (storage.read(storage.located(f"from-{data}"))[1] for data in ("digits", "files"))
    by_position = [state["memory.samples"][state["memory.positions"].argsort(), 0] for state in (first, second)]
    assert torch.equal(*by_position)
    assert result("from-digits")["label_noise"] == result("from-files")["label_noise"] == 50


@pytest.mark.parametrize(("name", "classes", "memory"), [("mini-webvision", 10, 1000), ("Food-101N", 5, 2000)])
def test_the_web_sets_in_their_published_layouts(name, classes, memory):
    if name == "mini-webvision":
        home, labels = Path("data/webvision"), [*range(classes), 50]
        files = [f"google/q{n:04}/a.jpg" for n in labels] + [f"val_images_256/val{n}.jpg" for n in labels]
        lists = {
            "info/train_filelist_google.txt": [f"google/q{n:04}/a.jpg {n}" for n in labels],
            "info/val_filelist.txt": [f"val{n}.jpg {n}" for n in labels],
        }
    else:
        home, names = Path("data/Food-101N_release"), [f"dish_{n}/a.jpg" for n in range(classes)]
        files, listed = (
            [f"images/{name}" for name in names],
            ["class_name/key\tverification_label", *[f"{n}\t1" for n in names]],
        )
        lists = {"meta/verified_train.tsv": listed, "meta/verified_val.tsv": listed}
    assert "give the folder with --root" in nlcl("train", name).stderr
    for file in *files, *lists:
        (home / file).parent.mkdir(parents=True, exist_ok=True)
        (home / file).write_text("\n".join(lists[file])) if file in lists else Image.new("RGB", (300, 256)).save(
            home / file
        )

    paper = Experiment(RunConfig(data=name, method="ntd"))
    assert (paper.core.form.shape, paper.config.model, paper.config.memory) == ((3, 224, 224), "resnet34-ntd", memory)
    assert (paper.stream.task_sizes, paper.config.settings) == ([1] * classes, {"epochs": 127})
    nlcl("train", name, "--size", "16", "--model", "compact", "--out", "run")
    assert (len(result()["classes"]), result()["memory_purity"], result()["accuracy"]) == (classes, None, 100 / classes)
