import struct

import numpy as np
import pytest

from nlcl_fast.runs.results import Result
from nlcl_fast.sweeps.tables import Reproduction, find_table, tables
from tests.commands import nlcl


def test_every_cell_of_every_table_is_a_valid_run_with_a_published_figure(tmp_path):
    assert list(tables()) == [f"nlocl-{n}" for n in range(2, 11)] + [f"ntd-{n}" for n in range(2, 8)]
    for table in tables().values():
        assert {len(row) for row in [*table.published.values(), *table.deviations.values()]} == {len(table.columns)}
        jobs = Reproduction(table, [], [], [1], None, {}, tmp_path).jobs
        assert len(jobs) == len(table.rows) * (1 if table.name in ("ntd-6", "ntd-7") else len(table.columns))
        assert table.name in nlcl("reproduce").stdout


def test_tables_share_their_runs_and_use_the_published_lists(tmp_path):
    def jobs(name, row, column, lists=None):
        return Reproduction(find_table(name), [row], [column], [2], lists, {}, tmp_path).jobs

    assert (
        jobs("NLOCL Table 4", "nlocl", "sym20")
        == jobs("nlocl9", "nlocl", "sym20")
        != jobs("nlocl-9", "lambda-1", "sym20")
    )
    (tmp_path / "cifar100_train_blurry10_asymN40_rand2_cls20_task0.json").touch()
    ((_, config, *_),) = jobs("ntd-3", "puridiver", "cifar100-asym40", tmp_path)
    assert config.task_lists == tmp_path / "cifar100_train_blurry10_asymN40_rand2_cls20"
    assert (config.model, config.memory, config.settings) == ("resnet32-ntd", 2000, {"plain_epochs": 30})


def test_ours_stand_beside_the_published_and_changes_are_stated(tmp_path):
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    labels = (np.arange(100) % 10).astype(np.uint8)
    pictures = (255 * np.eye(784)[labels]).astype(np.uint8)
    for part in "train", "t10k":
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 100, 28, 28) + pictures.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 100) + labels.tobytes())
    choice = "--rows", "gdumb+jocor", "--columns", "sym40", "--seeds", "1,2", "--scale", 0.01, "--model", "linear"
    done = nlcl("reproduce", "nlocl-2", *choice, "--root", tmp_path, "--out", tmp_path / "out")
    accuracies = [Result.read(run).accuracy for run in (tmp_path / "out").iterdir()]
    header, _, row = ([cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()[2:5])
    assert header[1:3] == ["mnist-sym40: ours", "mnist-sym40: published"]
    ours = f"{np.mean(accuracies):.1f} ± {np.std(accuracies, ddof=1):.1f}"
    assert row == ["gdumb+jocor", ours, "56.9", "100", "14 (scaled)", "noise rate"]
    assert "ours ran with model=linear, scale=0.01" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ntd-9"], "no table 'ntd-9'"),
        (["ntd-2", "--rows", "crs"], "no row 'crs'; choose from puridiver, ntd, sift"),
        (["ntd-2", "--seeds", "one"], "--seeds takes numbers"),
        (["ntd-4", "--task-lists", "."], "has no webvision*_train_blurry10_rand1"),
    ],
)
def test_bad_choices(arguments, message):
    done = nlcl("reproduce", *arguments)
    assert (done.exit_code, message in done.stderr) == (2, True)
