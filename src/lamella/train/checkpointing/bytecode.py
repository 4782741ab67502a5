"""Reading the user's code, for what cannot be tried out: a callback, or a layer that is random."""

import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from lamella.nn.interface import is_built_in

_CLOCKS = {"time", "monotonic", "perf_counter"}


class Code:
    """That of functions, classes or objects, and of the functions of their module that they call.

    Comments, docstrings and layout are no part of it. The numbers that it reads from outside are.
    """

    def __init__(self, *owners: Any) -> None:
        #: Every name that it uses, and the attributes that it sets on other objects than `self`.
        self.names: set[str] = set()
        self.assigned: set[str] = set()
        self._steps: list[Any] = []
        self._read: list[tuple[str, Any]] = []
        self._changed: set[str] = set()
        self._seen: set[FunctionType] = set()
        for owner in owners:
            self._add(owner)

    def digest(self) -> str:
        """Counters, logs and starting times differ between calls, and so are left out."""
        logs = "append" in self.names or ("STORE_SUBSCR", None) in self._steps
        varying = (list,) * logs + (float,) * bool(_CLOCKS & self.names)
        numbers = [
            (name, value)
            for name, value in self._read
            if _is_numeric(value) and name not in self._changed and not isinstance(value, varying)
        ]
        digest = hashlib.sha256(repr((self._steps, numbers)).encode()).hexdigest()
        return f"{sys.implementation.cache_tag} {digest[:16]}"

    def _add(self, owner: Any) -> None:
        if isinstance(owner, FunctionType):
            self._add_function(owner)
        elif isinstance(owner, partial):
            self._read += [("", owner.args), *owner.keywords.items()]
            self._add(owner.func)
        elif isinstance(owner, MethodType | staticmethod | classmethod):
            self._add(owner.__func__)
        else:
            kind = owner if isinstance(owner, type) else type(owner)
            members = [vars(base) for base in kind.__mro__[:-1] if not is_built_in(base)]
            for name, member in (pair for listed in members for pair in sorted(listed.items())):
                if isinstance(member, FunctionType | staticmethod | classmethod):
                    self._add(member)
                elif not name.startswith("__"):
                    self._read.append((name, member))
            if owner is not kind:
                self._read += getattr(owner, "__dict__", {}).items()

    def _add_function(self, function: FunctionType) -> None:
        if function in self._seen or is_built_in(function):
            return
        self._seen.add(function)
        self._read += [("", function.__defaults__), *(function.__kwdefaults__ or {}).items()]
        outer = {}
        steps = list(_instructions(function.__code__))
        for position, (operation, argument) in enumerate(steps):
            if isinstance(argument, str) and operation != "LOAD_CONST":
                self.names.add(argument)
            if operation == "LOAD_GLOBAL" and argument in function.__globals__:
                outer[argument] = function.__globals__[argument]
            elif operation in ("STORE_GLOBAL", "STORE_DEREF"):
                self._changed.add(argument)
            elif (target := _assigned_to(steps, position)) not in (None, "self"):
                self.assigned.add(argument)
            elif target and function.__name__ != "__init__":
                self._changed.add(argument)
        self._steps += steps
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # It has no value yet.
                outer[name] = cell.cell_contents
        self._read += outer.items()
        for value in outer.values():
            if isinstance(value, FunctionType) and value.__module__ == function.__module__:
                self._add_function(value)


def differ(first: str, second: str) -> bool:
    """Of two digests. Those from different versions of Python say nothing of each other."""
    return first != second and first.split()[0] == second.split()[0]


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for item in dis.get_instructions(code):
        if isinstance(item.argval, CodeType):
            yield from _instructions(item.argval)
        elif isinstance(item.argval, frozenset):  # Its order differs from process to process.
            yield item.opname, sorted(map(repr, item.argval))
        elif item.opname not in ("NOP", "EXTENDED_ARG"):
            yield item.opname, None if item.opcode in dis.hasjrel else item.argval


def _assigned_to(steps: list[tuple[str, Any]], position: int) -> str | None:
    """The `a` of `a.b = c` or `a.b += c`, if that is what the step at this position is."""
    pair = steps[position - 1][0], steps[position][0]
    if pair == ("COPY", "LOAD_ATTR"):
        target = steps[position - 2][1]
    elif pair[1] == "STORE_ATTR" and pair[0] != "SWAP":
        target = steps[position - 1][1]
    else:
        return None
    return str(target[-1] if isinstance(target, tuple) else target)  # One step may load two.


def _is_numeric(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_numeric, value))
    return isinstance(value, int | float | np.number)
