"""The page of several runs. Those that differ only in their seed are one group."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nlcl_fast.report import charts
from nlcl_fast.report.sections import Section
from nlcl_fast.runs.checkpoint import INCIDENTAL
from nlcl_fast.runs.results import Result
from nlcl_fast.sweeps.summary import COSTS, MEASURES, costs, measures

STAGES = {"stream": "on the stream", "memory": "epochs after tasks"}
_NOT_COMPARED = INCIDENTAL | {"seed", "settings", "points"}
_MEASURED_SETTINGS = {"noise_rate"}
"""These follow the seed."""


def _options(result: Result) -> dict[str, Any]:
    options = {name: value for name, value in result.config.items() if name not in _NOT_COMPARED}
    # Published lists have their seed in their name.
    return options | {"task_lists": re.sub(r"_rand\d+", "", options["task_lists"] or "") or None}


def _groups(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Each is named by its method, and by whatever else differs among that method's runs or among the streams."""
    options = [_options(result) for result in results]
    described = [
        o | {n: v for n, v in r.config["settings"].items() if n not in _MEASURED_SETTINGS}
        for o, r in zip(options, results, strict=True)
    ]
    values = defaultdict(set)
    for each in described:
        for name, value in each.items():
            own = name not in options[0] or name in ("model", "memory")
            values[name, each["method"] if own else None].add(str(value))

    groups = defaultdict(list)
    for each, result in zip(described, results, strict=True):
        varied = [n for n in each if n != "method" and len(values[n, each["method"]] | values[n, None]) > 1]
        shortened = {
            n: Path(str(each[n])).name
            if len({Path(v).name for v in values[n, None]}) == len(values[n, None])
            else each[n]
            for n in varied
        }
        groups[" ".join([each["method"], *[f"{name}={value}" for name, value in shortened.items()]])].append(result)
    return groups


def curve(results: Sequence[Result], field: str) -> charts.Curve:
    """At the first run's places. The others' tasks may end elsewhere, so they are interpolated."""
    places = [point.arrived for point in results[0].history]
    histories = [np.array([(p.arrived, getattr(p, field)) for p in result.history], float).T for result in results]
    return places, np.array([np.interp(places, *history) for history in histories])


def comparison(results: Sequence[Result]) -> tuple[str, list[Section]]:
    groups = _groups(results)
    rows = [[name, str(len(group)), *measures(group), *costs(group)] for name, group in groups.items()]
    note = "Mean ± deviation over seeds. The bands of the curves reach from the lowest run to the highest."
    sections = [Section("Summary", note, table=[["", "Runs", *MEASURES, *COSTS], *rows], wide=True)]
    for title, field, unit in ("Final accuracy", "accuracy", "%"), ("Training time", "train_seconds", "seconds"):
        known = {
            name: v
            for name, group in groups.items()
            if (v := [x for r in group if (x := getattr(r, field)) is not None])
        }
        means, spreads = (
            [float(np.mean(v)) for v in known.values()],
            [float(np.std(v, ddof=len(v) > 1)) for v in known.values()],
        )
        sections.append(Section(title, chart=charts.bars(list(known), means, unit, spreads)))
    for title, field in ("Accuracy", "accuracy"), ("Memory purity", "memory_purity"):
        chart = charts.curves({name: curve(group, field) for name, group in groups.items()})
        sections.append(Section(f"{title} along the stream", chart=chart))
    return f"{len(results):,} runs", sections
