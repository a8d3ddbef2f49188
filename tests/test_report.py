import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from nlcl_fast.report import charts
from nlcl_fast.runs.experiment import Experiment
from tests.commands import nlcl
from tests.learner.helpers import blobs, colours

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "$\\frac{$ 猫 \x01"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.titles, self.text = set(), [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
        self.titles += [data] * (self.lasttag == "h2" and bool(data.strip()))


def texts_of(chart):
    return [text.strip() for text in ElementTree.fromstring(base64.b64decode(chart.partition(",")[2])).itertext()]


def test_a_run_of_pictures_under_hostile_labels(tmp_path):
    x, y = colours(300)
    np.savez(tmp_path / "<b>.npz", x=x, y=np.array(HOSTILE)[y])
    options = {"noise": "sym:0.2", "split": "blurry:0.3", "tasks": 3, "holdout": 0.2, "model": "mlp", "memory": 30}
    Experiment.of({"data": str(tmp_path / "<b>.npz"), **options}).run(folder=tmp_path / "run")
    assert nlcl("report", tmp_path / "run").stdout == f"{tmp_path / 'run' / 'report.html'}\n"
    page = Page(tmp_path / "run" / "report.html")
    assert len(page.titles) == 10
    assert page.tags.isdisjoint({"script", "b", "link"})
    assert all(source.startswith("data:image/") for source in page.sources)
    assert all(label in page.text for label in HOSTILE)
    assert any(HOSTILE[0] in texts_of(source) for source in page.sources if "svg" in source[:20])


def test_what_a_run_lacks_is_left_out_and_runs_are_grouped_by_all_but_their_seed(tmp_path):
    x, y, _ = blobs(100)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    for name, (method, seed, lr) in enumerate(
        [("finetune", 0, 0.1), ("finetune", 1, 0.1), ("crs", 0, 0.1), ("crs", 0, 0.2)]
    ):
        options = {"method": method, "seed": seed, "model": "linear", "settings": {"lr": lr}}
        Experiment.of({"data": str(tmp_path / "data.npz"), **options}).run(folder=tmp_path / "runs" / str(name))
    nlcl("report", tmp_path / "runs" / "0", "--out", tmp_path / "one.html")
    assert Page(tmp_path / "one.html").titles[:4] == [
        "Summary",
        "Time by stage",
        "Which classes came when",
        "Label noise",
    ]

    for _ in range(2):
        assert nlcl("report", tmp_path / "runs").exit_code == 0
    page = Page(tmp_path / "runs" / "report.html")
    assert page.titles == ["Summary", "Training time"]
    assert all(row in page.text for row in ("finetune2-", "crs lr=0.11-", "crs lr=0.21-"))
    for arguments, message in (
        ([tmp_path], "no finished run"),
        ([tmp_path / "runs", "--out", tmp_path / "data.npz"], "not a report"),
    ):
        assert message in nlcl("report", *arguments).stderr


@pytest.mark.parametrize("classes", [30, 1000])
def test_classes_are_named_only_while_they_can_be_read(classes):
    names = [f"class {number}" for number in range(classes)]
    for chart in charts.bars(names, range(classes), "samples"), charts.arrivals(np.arange(9000) % classes, names):
        assert len(set(texts_of(chart)) & set(names)) == (30 if classes == 30 else 0)
        assert len(chart) < 200_000
