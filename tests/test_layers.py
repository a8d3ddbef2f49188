import re
from pathlib import Path

import pytest

import nlcl_fast

DOWNWARD = ["cli", "runs", "methods", "samplers", "engine", "models", "data", "ops", "errors"]


@pytest.mark.parametrize("layer", DOWNWARD[:-1])
def test_imports_point_down(layer):
    source = "".join(path.read_text("utf-8") for path in Path(nlcl_fast.__file__).with_name(layer).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) nlcl_fast\.(\w+)", source))
    assert imported <= set(DOWNWARD[DOWNWARD.index(layer) :])
