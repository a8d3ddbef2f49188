"""The results of each machine as JSON, and the page and the plot that are made from them."""

import json
import os
from pathlib import Path

import torch
from matplotlib.figure import Figure

from nlcl_fast.runs.results import versions

OURS = "ours"
RECORDS, DOCS = Path(__file__).parent / "records", Path(__file__).parents[1] / "docs"
_HEADER = "| Case | Ours | Spread | First call | Peak MiB | How many times longer each rival takes (its peak MiB) |"
_INTRODUCTION = """# Benchmarks

`pytest bench --record NAME` writes this page from `bench/records/`. [Performance](performance.md#speed) has the method.
"""


def _time(seconds):
    value, unit = next(
        (seconds / size, unit)
        for size, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
        if seconds >= size or unit == "µs"
    )
    return f"{value:.{int(value < 10)}f} {unit}"


def _mib(times):
    return "" if times["peak_bytes"] is None else f"{times['peak_bytes'] / 2**20:,.1f}"


def _leads(contenders):
    return {name: times["median"] / contenders[OURS]["median"] for name, times in contenders.items() if name != OURS}


def _row(case, contenders):
    ours = contenders[OURS]
    spread = (ours["quartiles"][1] - ours["quartiles"][0]) / ours["median"]
    rivals = "; ".join(
        f"{name} {lead:,.1f}×"
        + (f" ({_mib(contenders[name])})" if (contenders[name]["peak_bytes"] or 0) >= 2**20 else "")
        for name, lead in sorted(_leads(contenders).items(), key=lambda item: item[1])
    )
    return f"| {case} | {_time(ours['median'])} | {spread:.0%} | {_time(ours['cold'])} | {_mib(ours)} | {rivals} |"


def as_markdown(cases, notes):
    lines = []
    for section, rows in cases.items():
        lines += [f"\n### {section}\n", _HEADER, "|---|---|---|---|---|---|", *[_row(*row) for row in rows.items()]]
    if any(notes.values()):
        lines += ["\n### Whole runs\n", *[f"- {line}" for texts in notes.values() for line in texts]]
    return "\n".join(lines)


def _plot(cases, path):
    """A dot for each case that has a rival."""
    leads = {
        section: [min(_leads(each).values()) for each in rows.values() if len(each) > 1]
        for section, rows in cases.items()
    }
    leads = {section: values for section, values in leads.items() if values}
    figure = Figure((8, 0.9 + 0.36 * len(leads)), layout="constrained")
    axes = figure.subplots()
    for height, values in enumerate(leads.values()):
        axes.scatter(values, [height] * len(values), color="tab:blue", alpha=0.5, linewidths=0)
    for lead, style in (1, "-"), (2, ":"):
        axes.axvline(lead, color="grey", linestyle=style, linewidth=1)
    axes.set(xscale="log", xlabel="Times as fast as the fastest rival")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(leads)), leads)
    axes.invert_yaxis()
    figure.savefig(path, dpi=100)


def _hardware():
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    capabilities = torch.cpu.get_capabilities()
    half = "with" if capabilities.get("avx512_bf16") else "without"
    return f"{capabilities['cpu_name']} {half} bfloat16, {os.cpu_count()} cores"


def update(name, cases, notes):
    """Cases that did not run keep their last results. The user names the machine: a virtual one hides its model."""
    path = RECORDS / f"{name}.json"
    if path.exists():
        old = json.loads(path.read_text())
        cases = {section: old["cases"].get(section, {}) | cases.get(section, {}) for section in old["cases"] | cases}
        notes = old["notes"] | notes
    RECORDS.mkdir(exist_ok=True)
    text = json.dumps({"machine": _hardware(), "versions": versions(), "cases": cases, "notes": notes})
    rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.3g}"))
    path.write_text(json.dumps(rounded, ensure_ascii=False) + "\n")
    write_page()


def write_page():
    page = _INTRODUCTION
    for path in sorted(RECORDS.glob("*.json"), reverse=True):
        stored, picture = json.loads(path.read_text()), f"pictures/benchmarks-{path.stem}.png"
        _plot(stored["cases"], DOCS / picture)
        page += f"\n## {path.stem}\n\n{stored['machine']}, torch {stored['versions']['torch']}.\n\n"
        page += f"![Each case's lead]({picture})\n"
        page += as_markdown(stored["cases"], stored["notes"]) + "\n"
    (DOCS / "benchmarks.md").write_text(page)
