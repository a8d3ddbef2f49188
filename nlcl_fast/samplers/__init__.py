"""Replay memories for a user's own training loop, and the slot store under them."""

from nlcl_fast.samplers.abs import ABSSampler
from nlcl_fast.samplers.base import Sampler
from nlcl_fast.samplers.cnll import CNLLSampler
from nlcl_fast.samplers.greedy import GreedySampler
from nlcl_fast.samplers.memory import Memory
from nlcl_fast.samplers.mir import MIRSampler
from nlcl_fast.samplers.nlocl import NLOCLSampler
from nlcl_fast.samplers.ntd import NTDSampler
from nlcl_fast.samplers.plausible import PlausibleSampler
from nlcl_fast.samplers.prs import PRSSampler
from nlcl_fast.samplers.puridiver import PuriDivERSampler
from nlcl_fast.samplers.rainbow import RainbowSampler
from nlcl_fast.samplers.reservoir import ReservoirSampler
from nlcl_fast.samplers.spr import SPRSampler
from nlcl_fast.samplers.store import SlotStore

__all__ = [
    "ABSSampler",
    "CNLLSampler",
    "GreedySampler",
    "MIRSampler",
    "Memory",
    "NLOCLSampler",
    "NTDSampler",
    "PRSSampler",
    "PlausibleSampler",
    "PuriDivERSampler",
    "RainbowSampler",
    "ReservoirSampler",
    "SPRSampler",
    "Sampler",
    "SlotStore",
]
