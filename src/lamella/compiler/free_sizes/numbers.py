"""The whole numbers that a user's code names, since an `if` on a size compares it with one."""

import functools
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

#: No input is this long. Such a number is a seed or a penalty.
BEYOND_LENGTHS = 2**24
# A longer collection is data.
_MOST_ITEMS = 256
_SETTING_UP = ("__init__", "build")
_NUMBERS = (int, float, np.integer, np.floating)


def named_numbers(layers: Collection[Any]) -> set[int]:
    """Those in their methods, and in the functions, variables and attributes that these name."""
    reader = _Reader({_package_of(type(layer)) for layer in layers} - {"lamella"})
    found: dict[int, Any] = {}
    waiting = list(layers)
    while waiting:
        while waiting:
            if id(item := waiting.pop()) not in found:
                found[id(item)] = item
                waiting += reader.parts(item)
        waiting = [item for item in reader.named() if id(item) not in found]
    return {int(x) for x in found.values() if isinstance(x, _NUMBERS) and 1 < x < BEYOND_LENGTHS}


class _Reader:
    """Reads the code of these packages, and all code that is not an installed library's."""

    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._names: set[str] = set()
        self._scopes: dict[int, Mapping[str, Any]] = {}

    def named(self) -> Iterator[Any]:
        """The variables and attributes that have a name which some code has used."""
        return (scope[x] for scope in self._scopes.values() for x in self._names & scope.keys())

    def parts(self, item: Any) -> Iterator[Any]:
        """What it may use without a name. It notes its names and its scopes."""
        if isinstance(item, CodeType):
            self._names.update(item.co_names)
            yield from item.co_consts
        elif isinstance(item, FunctionType):
            yield from self._of_function(item)
        elif isinstance(item, MethodType):
            yield from (item.__func__, item.__self__)
        elif isinstance(item, functools.partial):
            yield from (item.func, item.args, item.keywords)
        elif isinstance(item, property | staticmethod | classmethod):
            yield item.fget if isinstance(item, property) else item.__func__
        elif isinstance(item, range):
            yield from (item.start, item.stop)
        elif isinstance(item, tuple | list | set | frozenset | dict):
            if len(item) <= _MOST_ITEMS:
                yield from [*item, *item.values()] if isinstance(item, dict) else item
        elif isinstance(item, type | ModuleType):
            if self._is_own(item):
                self._scopes[id(item)] = vars(item)
        else:
            self._scopes[id(item)] = getattr(item, "__dict__", {})
            for kind in filter(self._is_own, type(item).__mro__):
                yield kind
                yield from (
                    x for k, x in vars(kind).items() if callable(x) and k not in _SETTING_UP
                )

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        if own := self._is_own(function):
            self._scopes[id(function.__globals__)] = function.__globals__
            yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                # A library's decorator holds the user's function.
                if own or isinstance(cell.cell_contents, FunctionType):
                    yield cell.cell_contents

    def _is_own(self, item: Any) -> bool:
        package = _package_of(item)
        if package in self._packages:
            return True
        if package == "lamella" or package in sys.stdlib_module_names:
            return False
        folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
        return {"site-packages", "dist-packages"}.isdisjoint(folders)


def _package_of(item: Any) -> str:
    return str(item.__name__ if isinstance(item, ModuleType) else item.__module__).partition(".")[0]
