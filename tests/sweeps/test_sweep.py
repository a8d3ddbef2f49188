import csv
import json
from pathlib import Path

import numpy as np
import pytest

from nlcl_fast.errors import InputError
from nlcl_fast.runs.results import Result
from nlcl_fast.sweeps.grid import read_grid
from tests.commands import ROOT, nlcl, on_loopback_only
from tests.learner.helpers import blobs

MORTAL = Path(__file__).with_name("mortal.py")


@pytest.fixture
def grid(tmp_path):
    x, y, _ = blobs(120)
    np.savez(tmp_path / "data.npz", x=x, y=y)

    def write(text):
        shared = 'holdout = 0.2\nmodel = "linear"\nsave-every = 0\npoints = 0\ndevice = "cpu"\n'
        (tmp_path / "grid.toml").write_text(shared + text)
        return tmp_path / "grid.toml"

    return write


def rows_of(out):
    with (out / "results.csv").open() as file:
        return list(csv.DictReader(file))


def mortal_grid(grid, tmp_path, deaths):
    for life in range(deaths):
        (tmp_path / f"{life}.life").touch()
    return grid(f'data = ["missing.npz", "data.npz"]\nmethod = ["mortal", "crs"]\nset.mortal.lives = "{tmp_path}"')


def assert_resumed_and_unharmed(tmp_path):
    """Its second process began at the checkpoint, and it ended as the same method does undisturbed."""
    assert list(map(json.loads, (tmp_path / "starts.jsonl").read_text().splitlines())) == [[0, False], [30, False]]
    *missing, mortal, plain = rows_of(tmp_path / "out")
    assert all("missing.npz' is neither a file" in row["error"] for row in missing)
    assert (mortal["error"], mortal["accuracy"], mortal["steps"]) == ("", plain["accuracy"], "10")


def test_a_grid_without_data_runs_the_digits(tmp_path):
    (tmp_path / "grid.toml").write_text('method = "finetune"\nmodel = "linear"\npoints = 0\ndevice = "cpu"')
    assert nlcl("sweep", tmp_path / "grid.toml", "--out", tmp_path / "out").exit_code == 0
    assert float(rows_of(tmp_path / "out")[0]["accuracy"]) > 10


def test_a_killed_worker_is_resumed_and_a_failure_stops_no_other(grid, tmp_path):
    done = nlcl("--plugin", MORTAL, "sweep", mortal_grid(grid, tmp_path, 1), "--out", tmp_path / "out", "--workers", 2)
    assert done.exit_code == 1
    assert_resumed_and_unharmed(tmp_path)


def test_the_same_on_ray_without_its_dashboard(grid, tmp_path):
    pytest.importorskip("ray")
    arguments = "--plugin", MORTAL, "sweep", mortal_grid(grid, tmp_path, 1), "--out", tmp_path / "out", "--ray"
    done = on_loopback_only("-m", "nlcl_fast", *arguments)
    assert (done.returncode, done.stdout.count("1 of 1")) == (1, 2), done.stderr
    assert_resumed_and_unharmed(tmp_path)


def test_a_run_that_always_dies_is_given_up(grid, tmp_path):
    nlcl("--plugin", MORTAL, "sweep", mortal_grid(grid, tmp_path, 3), "--out", tmp_path / "out")
    assert [row["error"] for row in rows_of(tmp_path / "out")[2:]] == [
        "its process died 3 times, at last with status -9",
        "",
    ]


def test_a_larger_grid_runs_only_what_is_new(grid, tmp_path):
    out, plugin = tmp_path / "out", ROOT / "examples" / "own_method.py"
    assert nlcl("sweep", grid('data = "data.npz"\nmethod = "crs"\nseed = [1, 2]'), "--out", out).exit_code == 0
    before = {path: path.stat().st_mtime_ns for path in out.glob("*/*")}
    larger = 'Streams = ["data.npz"]\nmethods = ["crs", "balanced-replay"]\nseeds = [2, 1]\n[set.crs]\nlr = [0.1, 0.01]'
    done = nlcl("--plugin", plugin, "sweep", grid(larger), "--out", out)
    assert "4 of 6 runs are left" in done.stderr
    assert {path: path.stat().st_mtime_ns for path in before} == before
    first, second = (Result.read(out / row["run"]).accuracy for row in rows_of(out)[:3:2])
    assert f"{(first + second) / 2:.1f} ± {abs(first - second) / 2**0.5:.1f}" in done.stdout.splitlines()[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = [1,", "grid.toml: Invalid"),
        ("lr = 0.1", "'lr' is not an option .* under \\[set\\]"),
        ('method = ["crs", "magic"]', "unknown method 'magic'.*in the run with"),
        ('method = ["crs", "ntd"]\nset.epochs = 3', "unknown setting 'epochs'.*'method': 'crs'"),
        ("set.ntd.epochs = 3", "settings for ntd, which is not among"),
        ("scale = 3", "scale 3"),
        ("seed = []", "list of seed is empty"),
        ("seed = 1\nseeds = [2]", "seed is given twice"),
        (f"seed = {list(range(200))}\nmemory = {list(range(1, 201))}", "40,000 runs, and the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_before_anything_runs(grid, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_grid(grid(text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_empty_file_is_refused(tmp_path):
    (tmp_path / "grid.toml").write_text("# seed = 1\n")
    with pytest.raises(InputError, match="it has no options"):
        read_grid(tmp_path / "grid.toml", tmp_path / "out")
