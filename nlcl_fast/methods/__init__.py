"""Learners, by name, and what it takes to write another."""

from collections.abc import Callable
from typing import Any, TypeVar

from nlcl_fast.errors import InputError
from nlcl_fast.methods.base import Method
from nlcl_fast.methods.nlocl import NLOCL
from nlcl_fast.methods.ntd import NTD
from nlcl_fast.methods.rivals.aer import AER
from nlcl_fast.methods.rivals.cnll import CNLL
from nlcl_fast.methods.rivals.finetune import EWC, Finetune
from nlcl_fast.methods.rivals.gdumb import GDumb
from nlcl_fast.methods.rivals.multitask import Multitask
from nlcl_fast.methods.rivals.objectives import OBJECTIVES, Host, compose
from nlcl_fast.methods.rivals.puridiver import PuriDivER
from nlcl_fast.methods.rivals.rainbow import Rainbow
from nlcl_fast.methods.rivals.replay import CRS, MIR, PRS
from nlcl_fast.methods.rivals.spr import SPR
from nlcl_fast.methods.settings import Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.methods.sift import Sift
from nlcl_fast.methods.stepwise import Stepwise

__all__ = ["METHODS", "Method", "Settings", "Setup", "Stepwise", "find_method", "listed_methods", "register"]

METHODS: dict[str, type[Method[Any]]] = {
    method.__name__.lower(): method
    for method in (Sift, NTD, NLOCL, Finetune, Multitask, EWC, CRS, PRS, MIR, GDumb, SPR, CNLL, PuriDivER, Rainbow, AER)
}
_HOSTS = {name: method for name, method in METHODS.items() if issubclass(method, Host)}
METHODS |= {
    f"{name}+{loss}": compose(host, objective)
    for name, host in _HOSTS.items()
    for loss, objective in OBJECTIVES.items()
}
_BUILT_IN = frozenset(METHODS)

MethodType = TypeVar("MethodType", bound=type[Method[Any]])


def register(name: str) -> Callable[[MethodType], MethodType]:
    """A class decorator that makes a method of your own known by this name."""

    def add(method: MethodType) -> MethodType:
        if name in _BUILT_IN:
            raise InputError(f"{name!r} is one of our methods; register yours under another name")
        if not (isinstance(method, type) and issubclass(method, Method)):
            raise InputError(f"{name!r} must be a subclass of nlcl_fast.methods.Method")
        if missing := sorted(method.__abstractmethods__):
            raise InputError(f"{name!r} must define {' and '.join(missing)}")
        METHODS[name] = method
        return method

    return add


def listed_methods() -> str:
    plain = ", ".join(name for name in METHODS if name not in _BUILT_IN or "+" not in name)
    return f"{plain}; or one of {', '.join(_HOSTS)} with one of {', '.join(f'+{loss}' for loss in OBJECTIVES)}"


def find_method(name: str) -> type[Method[Any]]:
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"unknown method {name!r}; choose from {listed_methods()}")
    return METHODS[name]
