"""`pytest bench` times each case beside its rivals, on the GPU if there is one, and prints how they compare."""

from collections import defaultdict

import pytest
import torch

OURS = "auto"
_medians, _notes = defaultdict(dict), []


@pytest.fixture
def device():
    torch.manual_seed(0)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def timed(benchmark, device):
    """`timed(case, contender, call)` records the wall time of `call`, until the device has finished."""

    def run(case, contender, call, slow=False):
        def finished():
            call()
            if device.type == "cuda":
                torch.cuda.synchronize()

        benchmark.group = case
        if slow:
            benchmark.pedantic(finished, rounds=3)
        else:
            for _ in range(5):
                finished()
            benchmark(finished)
        if benchmark.stats:
            _medians[case][contender] = benchmark.stats["median"]

    return run


@pytest.fixture
def note():
    """`note(text)` prints a line at the end, for a comparison of whole runs."""
    return _notes.append


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("medians, and how many times longer each rival takes")
    for case, medians in sorted(_medians.items()):
        if ours := medians.get(OURS):
            rivals = "; ".join(f"{name} {time / ours:.1f}×" for name, time in medians.items() if name != OURS)
            terminalreporter.line(f"| {case} | {ours * 1e6:,.0f} µs | {rivals} |")
    for line in _notes:
        terminalreporter.line(line)
