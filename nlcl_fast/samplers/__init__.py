"""Replay memories for a user's own training loop, and the slot store under them."""

from nlcl_fast.samplers.base import Sampler
from nlcl_fast.samplers.memory import Memory
from nlcl_fast.samplers.nlocl import NLOCLSampler
from nlcl_fast.samplers.ntd import NTDSampler
from nlcl_fast.samplers.reservoir import ReservoirSampler
from nlcl_fast.samplers.store import SlotStore

__all__ = ["Memory", "NLOCLSampler", "NTDSampler", "ReservoirSampler", "Sampler", "SlotStore"]
