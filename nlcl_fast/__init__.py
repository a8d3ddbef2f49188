"""One-pass learning from drifting streams with noisy labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nlcl_fast import ops
    from nlcl_fast.losses import PrototypeLoss, QueueLoss, SupConLoss
    from nlcl_fast.samplers import NLOCLSampler, NTDSampler, ReservoirSampler

__version__ = "0.1.0.dev0"
__all__ = ["NLOCLSampler", "NTDSampler", "PrototypeLoss", "QueueLoss", "ReservoirSampler", "SupConLoss", "ops"]


def __getattr__(name: str) -> Any:
    # Importing PyTorch takes a second or more, which `nlcl --help` should not pay.
    if name == "ops":
        return import_module("nlcl_fast.ops")
    if name in __all__:
        return getattr(import_module("nlcl_fast.losses" if name.endswith("Loss") else "nlcl_fast.samplers"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
