"""Learners, by name."""

from typing import Any

from nlcl_fast.errors import InputError
from nlcl_fast.methods.base import Method, Setup
from nlcl_fast.methods.nlocl import NLOCL
from nlcl_fast.methods.ntd import NTD
from nlcl_fast.methods.sift import Sift

METHODS: dict[str, type[Method[Any]]] = {"sift": Sift, "ntd": NTD, "nlocl": NLOCL}

__all__ = ["METHODS", "Method", "Setup", "find_method"]


def find_method(name: str) -> type[Method[Any]]:
    if name not in METHODS:
        raise InputError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    return METHODS[name]
