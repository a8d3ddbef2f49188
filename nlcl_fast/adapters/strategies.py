"""Samplers by name, for the adapters, which must make their own."""

from typing import Any

from torch import nn

from nlcl_fast import samplers

_WITHOUT_A_MODEL: dict[str, tuple[type[samplers.Sampler], dict[str, Any]]] = {
    "reservoir": (samplers.ReservoirSampler, {}),
    "balanced": (samplers.ReservoirSampler, {"balanced": True}),
    "greedy": (samplers.GreedySampler, {}),
    "prs": (samplers.PRSSampler, {}),
}
_WITH_A_MODEL: dict[str, Any] = {
    "plausible": samplers.PlausibleSampler,
    "ntd": samplers.NTDSampler,
    "puridiver": samplers.PuriDivERSampler,
    "rainbow": samplers.RainbowSampler,
    "abs": samplers.ABSSampler,
}


def check_strategy(strategy: str) -> str:
    if strategy not in (known := [*_WITH_A_MODEL, *_WITHOUT_A_MODEL]):
        raise ValueError(f"unknown strategy {strategy!r}; choose from {', '.join(known)}")
    return strategy


def reads_samples(strategy: str) -> bool:
    return check_strategy(strategy) in _WITH_A_MODEL


def make_sampler(strategy: str, capacity: int, model: nn.Module | None, **options: Any) -> samplers.Sampler:
    if not reads_samples(strategy):
        sampler_type, fixed = _WITHOUT_A_MODEL[strategy]
        return sampler_type(capacity, **fixed, **options)
    if model is None:
        raise ValueError(f"the strategy {strategy!r} scores samples, so it needs model=")
    return _WITH_A_MODEL[strategy](model, capacity, **options)
