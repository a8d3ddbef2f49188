import re
from pathlib import Path

import pytest

import nlcl_fast

DOWNWARD = [
    "cli",
    "report",
    "sweeps",
    "runs",
    "adapters",
    "learner",
    "methods",
    "samplers",
    "engine",
    "models",
    "data",
    "losses",
    "ops",
    "branches",
    "files",
    "errors",
]


@pytest.mark.parametrize("layer", DOWNWARD[:-1])
def test_imports_point_down(layer):
    place = Path(nlcl_fast.__file__).with_name(layer)
    source = "".join(path.read_text("utf-8") for path in list(place.rglob("*.py")) or [place.with_suffix(".py")])
    imported = set(re.findall(r"(?:from|import) nlcl_fast\.(\w+)", source))
    assert imported <= set(DOWNWARD[DOWNWARD.index(layer) :])
