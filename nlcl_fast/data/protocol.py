"""The streams of NLOCL's experiments, which follow SPR's protocol: noise, then disjoint tasks by the given label."""

from typing import NamedTuple

from nlcl_fast.data.datasets import DATASETS
from nlcl_fast.data.tasks import Order
from nlcl_fast.errors import InputError

_SYMMETRIC_PAIRS = (7, 6), (2, 3), (0, 1), (5, 9), (8, 4)
# fmt: off
_CIFAR100_RANDOM = (
    (65, 22, 46, 73, 61), (29, 48, 90, 6, 13), (60, 3, 34, 97, 30), (4, 92, 26, 32, 80), (84, 82, 8, 31, 69),
    (35, 7, 17, 39, 93), (19, 79, 14, 56, 50), (66, 41, 16, 21, 12), (63, 87, 15, 68, 94), (10, 45, 2, 91, 38),
    (67, 99, 95, 70, 75), (72, 24, 37, 11, 59), (23, 74, 77, 5, 27), (25, 58, 51, 78, 18), (44, 33, 98, 53, 86),
    (62, 55, 0, 71, 36), (40, 57, 42, 81, 43), (1, 76, 83, 54, 96), (88, 9, 47, 28, 20), (89, 85, 64, 49, 52),
)
# fmt: on
_ORDERS: dict[tuple[str, str], Order] = {
    ("mnist", "sym"): _SYMMETRIC_PAIRS,
    ("mnist", "asym"): ((2, 7), (3, 8), (5, 6), (0, 9), (4, 1)),
    ("cifar10", "sym"): _SYMMETRIC_PAIRS,
    ("cifar10", "asym"): ((9, 1), (2, 0), (3, 5), (6, 8), (4, 7)),
    ("cifar100", "sym"): _CIFAR100_RANDOM,
    ("cifar100", "superclass"): DATASETS["cifar100"][1].superclasses,
}


class NamedStream(NamedTuple):
    data: str
    noise: str
    model: str
    memory: int
    """For the methods that have a bounded one."""


_NETWORK_AND_MEMORY = {
    "mnist": ("mlp", 300),
    "cifar10": ("preact-resnet18", 500),
    "cifar100": ("preact-resnet18", 5000),
}
STREAMS = {
    f"{data}-{kind}{percent}": NamedStream(data, f"{kind}:{percent / 100}", *_NETWORK_AND_MEMORY[data])
    for data, kind in _ORDERS
    for percent in ((20, 40) if kind == "asym" else (20, 40, 60))
}


def published_order(data: str, noise_kind: str) -> Order:
    if (data, noise_kind) not in _ORDERS:
        known = ", ".join(f"{name} with {kind}" for name, kind in _ORDERS)
        raise InputError(f"no task order is published for {data} with {noise_kind} noise; there are {known}")
    return _ORDERS[data, noise_kind]
