"""The whole command, on a stream and on one ten times as long."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image


def write_vectors(folder, count):
    rng = np.random.default_rng(0)
    np.savez(folder / "data.npz", x=rng.standard_normal((count, 384), np.float32), y=rng.integers(100, size=count))
    return [folder / "data.npz"]


def write_pictures(folder, count):
    Image.effect_noise((32, 32), 50).save(folder / "one.png")
    (folder / "data.csv").write_text("path,label\n" + "".join(f"one.png,{row % 10}\n" for row in range(count)))
    return [folder / "data.csv", "--model", "linear"]


@pytest.mark.parametrize(("write", "count"), [(write_vectors, 100_000), (write_pictures, 5000)])
def test_ten_times_longer(tmp_path, note, write, count):
    for size in count, 10 * count:
        run = tmp_path / f"run-{size}"
        command = [sys.executable, "-m", "nlcl_fast", "train", *write(tmp_path, size), "--out", run]
        subprocess.run(command, check=True, capture_output=True)
        result = json.loads((run / "result.json").read_text())
        assert result["samples_seen"] == size
        kind = write.__name__.removeprefix("write_")
        cost = f"{result['train_seconds']:.1f} s of training, {result['peak_memory_mib']:,.0f} MiB"
        note(f"`nlcl train` on {size:,} {kind}: {cost}")
