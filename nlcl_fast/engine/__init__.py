"""What makes a step fast: precision, memory format, CUDA graphs, optimisers and weight averaging."""

from nlcl_fast.branches import together
from nlcl_fast.engine.average import MovingAverage
from nlcl_fast.engine.graph import Graphed
from nlcl_fast.engine.modes import evaluating
from nlcl_fast.engine.muon import Muon, split_hidden
from nlcl_fast.engine.optimisers import SGD, Adam
from nlcl_fast.engine.runtime import Engine
from nlcl_fast.engine.schedules import cosine, restart_schedule
from nlcl_fast.engine.stash import Stash

__all__ = [
    "SGD",
    "Adam",
    "Engine",
    "Graphed",
    "MovingAverage",
    "Muon",
    "Stash",
    "cosine",
    "evaluating",
    "restart_schedule",
    "split_hidden",
    "together",
]
