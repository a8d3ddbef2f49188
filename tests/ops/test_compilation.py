import os
import subprocess
import sys
from pathlib import Path

import pytest

from nlcl_fast import ops

HELPERS = {
    "_unit_rows",
    "_finish",
    "_average",
    "_tally",
    "_shortlist",
    "_sum_spans",
    "_batch_norm_backward",
    "_scale_rows",
}


def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    pytest.importorskip("triton")
    # Other processes, because a kernel that has been loaded for the interpreter cannot be compiled.
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    options = {"env": environment, "cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([sys.executable, "-m", "tests.ops.compile_kernels", sm], **options) for sm in ("80", "90")]
    compiled = [set(run.communicate()[0].split()) for run in runs]
    shipped = {f"_{path.parent.name}" for path in Path(ops.__file__).parent.glob("*/kernel.py")} | HELPERS
    shipped.remove("_row_loss")
    assert [run.returncode for run in runs] == [0, 0]
    assert compiled == [shipped, shipped]
