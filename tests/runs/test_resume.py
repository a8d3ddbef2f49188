import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from nlcl_fast.errors import InputError
from nlcl_fast.learner import scores, storage
from nlcl_fast.runs.experiment import Experiment, Stopped
from nlcl_fast.runs.folder import claimed
from tests.learner.helpers import blobs, colours
from tests.methods.helpers import PAPERS_AND_OURS, QUICK


@pytest.fixture
def options(tmp_path):
    x, y = colours(96)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    path = str(tmp_path / "data.npz")
    return {"data": path, "test": path, "noise": "sym:0.2", "tasks": 2, "memory": 20, "device": "cpu"}


def stop_after(steps):
    counter = iter(range(steps))

    def progress(*_):
        if next(counter, None) is None:
            raise Stopped

    return progress


def assert_same_runs(first, second):
    (header, tensors), (other_header, other_tensors) = (storage.read(storage.located(run)) for run in (first, second))
    assert header.pop("run")["cursor"] == other_header.pop("run")["cursor"]
    (rows, items), (other_rows, other_items) = (
        scores.read_scores(run / scores.FILE_NAME, scores.Mark(*each.pop("scores")))
        for run, each in [(first, header), (second, other_header)]
    )
    assert (rows.tobytes(), items, len(items)) == (other_rows.tobytes(), other_items, tensors["offered"])
    assert header == other_header
    torch.testing.assert_close(tensors, other_tensors, rtol=0, atol=0)


@pytest.mark.parametrize("method", QUICK)
def test_a_run_that_is_stopped_at_every_step_ends_as_one_that_never_was(tmp_path, options, method):
    options |= {
        "method": method,
        "settings": QUICK[method],
        "model": "linear" if method not in PAPERS_AND_OURS else None,
    }
    expected, result, stops = Experiment.of(options).run(folder=tmp_path / "whole"), None, 0
    while result is None:
        try:
            result = Experiment.of(options, tmp_path / "broken").run(stop_after(0), tmp_path / "broken")
        except Stopped:
            stops += 1
    assert stops >= 6
    assert (result.history, result.steps, result.samples_seen) == (expected.history, expected.steps, 96)
    assert_same_runs(tmp_path / "whole", tmp_path / "broken")


def test_signals_and_a_kill_among_writes_in_other_processes(tmp_path):
    x, y, _ = blobs(4000)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    run, stored = tmp_path / "run", tmp_path / "run" / storage.FILE_NAME
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, "-m", "nlcl_fast", "train", "--out", run, "--resume", "--device", "cpu"]
    reached = 0
    for ending, status, arguments in [
        (signal.SIGINT, 130, [tmp_path / "data.npz", "--save-every", "0"]),
        (signal.SIGKILL, -9, []),
        (signal.SIGTERM, 143, []),
    ]:
        process = subprocess.Popen([*command, *arguments], env=environment, stderr=subprocess.PIPE, text=True)
        while process.poll() is None and not (stored.exists() and storage.read(stored)[1].get("offered", 0) > reached):
            time.sleep(0.005)
        while ending == signal.SIGKILL and process.poll() is None and not list(run.glob(".*.partial")):
            pass
        process.send_signal(ending)
        assert ("Stopped and saved" in process.communicate()[1], process.returncode) == (status > 0, status)
        reached = storage.read(stored)[1]["offered"]

    Experiment.of({"save_every": 60}, run).run(folder=run)
    Experiment.of({"data": str(tmp_path / "data.npz"), "device": "cpu"}).run(folder=tmp_path / "whole")
    assert_same_runs(run, tmp_path / "whole")
    assert sorted(path.name for path in run.iterdir()) == ["learner.safetensors", "result.json", "scores.bin"]


def test_changed_settings_or_data_are_refused_but_moved_data_is_not(tmp_path, options):
    run = tmp_path / "run"
    with pytest.raises(Stopped):
        Experiment.of(options | {"settings": {"lr": "1e-3"}}).run(stop_after(2), run)
    before = (run / storage.FILE_NAME).read_bytes()
    x, y = colours(96)
    np.savez(tmp_path / "moved.npz", x=x, y=y)
    np.savez(tmp_path / "labels.npz", x=x, y=np.r_[y[:-1], (y[-1] + 1) % 3])
    x[-1, 0, 0, 0] ^= 1
    np.savez(tmp_path / "pixels.npz", x=x, y=y)
    for change, message in [
        ({"memory": 21}, "memory was 20, not 21"),
        ({"settings": {"lr": 0.5}}, "settings was {'lr': 0.001}, not {'lr': 0.5}"),
        ({"data": str(tmp_path / "labels.npz")}, "the data has changed"),
        ({"data": str(tmp_path / "pixels.npz")}, "the data has changed"),
    ]:
        with pytest.raises(InputError, match=message):
            Experiment.of(change, run)
    assert (run / storage.FILE_NAME).read_bytes() == before
    assert (
        Experiment.of({"data": str(tmp_path / "moved.npz"), "settings": {"lr": "0.001"}}, run).run().samples_seen == 96
    )


def test_two_processes_cannot_share_a_folder(tmp_path):
    with claimed(tmp_path), pytest.raises(InputError, match="another process"), claimed(tmp_path):
        pass
