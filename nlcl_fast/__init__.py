"""One-pass learning from drifting streams with noisy labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nlcl_fast import ops
    from nlcl_fast.adapters.loader import ReplayLoader
    from nlcl_fast.learner.estimator import StreamClassifier
    from nlcl_fast.learner.learner import Learner
    from nlcl_fast.losses import PrototypeLoss, QueueLoss, SupConLoss
    from nlcl_fast.runs.auditing import audit
    from nlcl_fast.samplers import (
        ABSSampler,
        CNLLSampler,
        GreedySampler,
        MIRSampler,
        NLOCLSampler,
        NTDSampler,
        PlausibleSampler,
        PRSSampler,
        PuriDivERSampler,
        RainbowSampler,
        ReservoirSampler,
        SPRSampler,
    )

__version__ = "0.1.0.dev0"
__all__ = [
    "ABSSampler",
    "CNLLSampler",
    "GreedySampler",
    "Learner",
    "MIRSampler",
    "NLOCLSampler",
    "NTDSampler",
    "PRSSampler",
    "PlausibleSampler",
    "PrototypeLoss",
    "PuriDivERSampler",
    "QueueLoss",
    "RainbowSampler",
    "ReplayLoader",
    "ReservoirSampler",
    "SPRSampler",
    "StreamClassifier",
    "SupConLoss",
    "audit",
    "ops",
]
_HOMES = {
    "Learner": "learner.learner",
    "Classifier": "learner.estimator",
    "Loss": "losses",
    "Sampler": "samplers",
    "Loader": "adapters.loader",
    "audit": "runs.auditing",
}


def __getattr__(name: str) -> Any:
    # Importing PyTorch takes a second or more, which `nlcl --help` should not pay.
    if name == "ops":
        return import_module("nlcl_fast.ops")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"nlcl_fast.{next(_HOMES[end] for end in _HOMES if name.endswith(end))}"), name)
