import json
import subprocess
import sys

import pytest

from tests.commands import nlcl

QUICK = ["--holdout", "0.9", "--model", "mlp"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_main_job(tmp_path, device):
    done = nlcl("train", "--device", device)
    (path,) = tmp_path.glob("runs/digits-sift-*/result.json")
    result = json.loads(path.read_text())
    assert done.exit_code == 0
    assert result["accuracy"] >= 90
    assert result["label_noise"] == pytest.approx(40, abs=0.5)
    assert result["memory_purity"] > 75
    assert (result["samples_seen"], len(result["classes"])) == (1438, 10)
    assert result["train_seconds"] == pytest.approx(sum(result["train_seconds_by_stage"].values()))
    assert result["peak_memory_mib"] == max(result["peak_memory_mib_by_stage"].values()) > 0
    assert f"{result['accuracy']:.1f}%" in done.stdout
    assert str(path.relative_to(tmp_path)) in done.stdout
    assert "samples/s" in done.stderr


def test_settings_are_recorded_and_a_run_is_never_overwritten(tmp_path):
    arguments = "train", *QUICK, "--method", "ntd", "--set", "epochs=1", "--set", "rescore=true", "--out", "[red]here"
    assert "[red]here" in nlcl(*arguments).stdout
    written = (tmp_path / "[red]here/result.json").read_text()
    assert json.loads(written)["config"]["settings"].items() >= {"epochs": 1, "rescore": True, "batch": 8}.items()
    assert "already holds a run" in nlcl(*arguments).stderr
    assert (tmp_path / "[red]here/result.json").read_text() == written


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("imagenet", "'imagenet' is neither a file, a folder nor a data set; the data sets are digits, mnist"),
        ("cifar10", "CIFAR10 is missing or damaged under"),
        ("--method magic", "unknown method 'magic'; choose from sift, ntd"),
        ("--model vgg", "unknown model 'vgg'"),
        ("--noise sym:40", "noise 'sym:40': write"),
        ("--noise 0.4", "as in sym:0.4"),
        ("--split blurry", "split 'blurry': write"),
        ("--memory 0", "memory 0: it must be at least 1"),
        ("--memory 99999999999", "less than or equal to 10000000"),
        ("--tasks 11", "10 classes cannot fill 11 tasks"),
        ("--set epochs=3", "unknown setting 'epochs'; choose from batch"),
        ("--set lr=fast", "lr 'fast': Input should be a valid number"),
        ("--set lr", "--set takes NAME=VALUE"),
        ("--device tpu", "there is no device 'tpu'"),
        ("--task-lists a/b", "name the data set"),
        ("digits --task-lists a/b --noise sym:0.1", "task lists fix the stream"),
        ("digits --cut-by true", "--cut-by needs tasks"),
        ("--resume --out run --skip-bad", "there is no run to resume in run"),
        ("--out /dev/null/run", "cannot make the folder"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, arguments, message):
    done = nlcl("train", *arguments.split())
    assert done.exit_code == 2
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_divergence_is_an_error_and_not_a_score():
    done = nlcl("train", *QUICK, "--method", "ntd", "--set", "lr=1e30", "--set", "epochs=1")
    assert done.exit_code == 2
    assert "training diverged" in done.stderr


def test_info_gives_each_backend_a_state_and_a_reason():
    lines = dict(line.split(maxsplit=1) for line in nlcl("info").stdout.splitlines())
    assert all(lines[backend].startswith(("live: ", "off: ")) for backend in ("reference", "cpp", "triton"))


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "nlcl_fast", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--task-lists" in done.stdout
    assert "torch" not in done.stderr
