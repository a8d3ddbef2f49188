"""The page of one run."""

from collections.abc import Iterator
from pathlib import Path

from nlcl_fast.errors import InputError
from nlcl_fast.report import charts, galleries
from nlcl_fast.report.comparison import STAGES, curve
from nlcl_fast.report.sections import Section
from nlcl_fast.runs.auditing import Audited
from nlcl_fast.runs.results import Result


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    for name, value, form in [
        ("Accuracy", result.accuracy, "{:.1f}%"),
        ("Forgetting", result.forgetting, "{:.1f} points"),
        ("Wrong labels", result.label_noise, "{:.1f}%"),
        ("Memory purity", result.memory_purity, "{:.1f}%"),
        ("Memory balance", result.memory_balance, "{:.1f}%"),
        ("Samples", result.samples_seen, "{:,}"),
        ("Classes", len(result.classes), "{:,}"),
        ("Most stored", result.samples_stored, "{:,}"),
        ("Steps, scaled" if result.scaled else "Steps", result.steps, "{:,}"),
        ("Training", result.train_seconds, "{:,.1f} s"),
        ("Peak memory", result.peak_memory_mib, "{:,.0f} MiB"),
        ("Privileges", ", ".join(result.privileges) or None, "{}"),
    ]:
        if value is not None:
            yield name, form.format(value)


def _from_the_learner(folder: Path, device: str) -> Iterator[Section]:
    """A folder that has kept only its result has none of these."""
    try:
        run = Audited.open(folder, rescore=True, device=device)
        yield Section(
            "Which classes came when", chart=charts.arrivals(run.arrived["label"], run.core.vocabulary.classes)
        )
        yield galleries.memory_gallery(run.core)
        audit = run.audit()
    except InputError as error:
        yield Section("Left out", facts=[("The audit", str(error))])
        return
    pairs = [[str(pair.given), str(pair.suggested), f"{pair.samples:,.0f}"] for pair in audit.confusions]
    estimate = [("Estimated wrong labels", f"{audit.noise_rate:.1%}")]
    yield Section("Label noise", f"By {audit.basis}.", estimate, table=[["Given", "Looks like", "Samples"], *pairs])
    yield galleries.doubted_gallery(run, audit)


def single(folder: Path, result: Result, device: str) -> tuple[str, list[Section]]:
    config, seconds = result.config, result.train_seconds_by_stage
    lines = {
        name: curve([result], field) for name, field in [("accuracy", "accuracy"), ("memory purity", "memory_purity")]
    }
    tested = {
        label: value for label, value in zip(result.classes, result.accuracy_by_class, strict=True) if value is not None
    }
    sections = [
        Section("Along the stream", chart=charts.curves(lines)),
        Section("Task by task", chart=charts.matrix(result.task_matrix) if result.task_matrix else None),
        Section("Accuracy by class", chart=charts.bars(list(tested), list(tested.values()), "%")),
        Section("The memory's balance", chart=charts.bars(result.classes, result.memory_by_class, "samples")),
        Section("Time by stage", chart=charts.bars([STAGES[s] for s in seconds], list(seconds.values()), "seconds")),
        *_from_the_learner(folder, device),
    ]
    note = f"{config['model']}, seed {config['seed']}, on {config['device']} in {config['precision']}."
    summary = Section("Summary", note, list(_facts(result)), wide=True)
    return f"{config['method']} on {Path(config['data']).name}", [summary, *sorted(sections, key=lambda s: s.wide)]
