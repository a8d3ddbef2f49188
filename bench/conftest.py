"""`pytest bench` times each case beside its rivals, on the GPU if there is one. `--record NAME` keeps the results."""

import pytest
import torch

from bench import record
from bench.timing import as_graph, measure
from nlcl_fast.engine.allocator import keep_freed_memory

_GRAPHABLE = {record.OURS, "eager", "`torch.compile`", "`cross_entropy`"}
_cases, _notes = {}, {}


def pytest_addoption(parser):
    parser.addoption(
        "--record", metavar="NAME", help="Write the results to bench/records and the docs, as this machine's."
    )


@pytest.fixture(autouse=True)
def device():
    keep_freed_memory()  # For rivals too. Otherwise large cases measure page faults.
    torch.manual_seed(0)
    torch.compiler.reset()
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def race(request):
    """`race(case, ours, rivals)` times calls that take no arguments. The module's SECTION names its table.

    On a GPU, a module that is GRAPHED has each case timed again, with those contenders that can be CUDA graphs.
    """

    def run(case, ours, rivals=None, with_memory=True):
        contenders, table = {record.OURS: ours, **(rivals or {})}, _cases.setdefault(request.module.SECTION, {})
        table[case] = measure(contenders, with_memory)
        if torch.cuda.is_available() and getattr(request.module, "GRAPHED", False):
            graphs = {name: as_graph(call) for name, call in contenders.items() if name in _GRAPHABLE}
            table[f"{case}, graphed"] = measure({name: graph for name, graph in graphs.items() if graph}, False)

    return run


@pytest.fixture
def note(request):
    """`note(text)` keeps a line about whole runs."""
    return _notes.setdefault(request.node.name, []).append


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.line(record.as_markdown(_cases, _notes))
    if name := config.getoption("record"):
        record.update(name, _cases, _notes)
