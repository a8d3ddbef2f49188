"""What a sweep costs beyond its runs' own training, start-up included."""

import subprocess
import sys
import time

from nlcl_fast.runs.results import Result


def test_a_sweep_of_short_runs(tmp_path, note):
    (tmp_path / "grid.toml").write_text(f"seed = {list(range(16))}\npoints = 0")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "nlcl_fast", "sweep", "grid.toml", "--out", "out"], cwd=tmp_path, check=True)
    whole = time.perf_counter() - start
    trained = [Result.read(path.parent).train_seconds for path in tmp_path.glob("out/*/result.json")]
    note(f"a sweep of 16 runs of the digits: {whole:.1f} s, of which {sum(trained):.1f} s are training")
    assert len(trained) == 16
