import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SNIPPETS = [
    pytest.param(snippet, id=page.name)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for snippet in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_a_snippet_runs_and_its_assertions_hold(snippet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in snippet
    exec(snippet, {})


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_its_assertions_hold(example):
    assert "assert " in example.read_text(encoding="utf-8")
    runpy.run_path(example)
