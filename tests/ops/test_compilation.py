import os
import subprocess
import sys
from pathlib import Path

import pytest

from nlcl_fast import ops
from tests.commands import ROOT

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


@pytest.mark.parametrize("capability", ["80", "90"], ids=["Ampere", "Hopper"])
def test_every_kernel_compiles(tmp_path, capability):
    pytest.importorskip("triton")
    # Another process, because a kernel that has been loaded for the interpreter cannot be compiled.
    command = [sys.executable, "-m", "tests.ops.compile_kernels", capability]
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    quicker = {"TRITON_DISABLE_LINE_INFO": "1", "DISABLE_PTXAS_OPT": "1"}
    compiled = subprocess.check_output(command, env=os.environ | settings | quicker, cwd=ROOT, text=True)
    shipped = {f"_{path.parent.name}" for path in Path(ops.__file__).parent.glob("*/kernel.py")} | HELPERS
    assert set(compiled.split()) == shipped - {"_row_loss"}
