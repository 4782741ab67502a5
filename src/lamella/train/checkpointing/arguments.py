"""Optimizers, schedules, callbacks and the like as data, and comparing that with what was saved."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lamella.optim.schedules import Schedule
from lamella.train.objective import name_of

TYPE = "type"
_NO_DATA = object()


class Arguments(dict[str, Any]):
    """Values by name, which also knows which of them are defaults. That part is not saved.

    A setting that is newer than a run must have its default, which means what the run meant.
    """

    def __init__(self, values: Mapping[str, Any], defaults: Iterable[str] = ()) -> None:
        super().__init__(values)
        self.defaults = set(defaults)


def arguments_of(item: Any, **kept_elsewhere: Any) -> Arguments:
    """Its type, and those arguments of its constructors that it keeps under their own names."""
    found, attributes = Arguments({TYPE: type(item).__name__}), vars(item) | kept_elsewhere
    for base in type(item).__mro__[:-1]:
        constructor = vars(base).get("__init__", lambda: None)
        for name, parameter in inspect.signature(constructor).parameters.items():
            if name in found or (value := _data(attributes.get(name, _NO_DATA))) is _NO_DATA:
                continue
            found[name] = value
            if parameter.default is not parameter.empty and _data(parameter.default) == value:
                found.defaults.add(name)
    return found


def _data(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        items = [_data(item) for item in value]
        return _NO_DATA if any(item is _NO_DATA for item in items) else items
    if isinstance(value, Schedule):
        return arguments_of(value)
    return {TYPE: name_of(value)} if callable(value) else _NO_DATA


def differing(saved: Mapping[str, Any], now: Arguments) -> list[str]:
    return [
        name
        for name in {**saved, **now}
        if name not in now
        or not (same(saved[name], now[name]) if name in saved else name in now.defaults)
    ]


def same(saved: Any, now: Any) -> bool:
    if isinstance(now, Arguments):
        return isinstance(saved, dict) and not differing(saved, now)
    if isinstance(now, list):
        return isinstance(saved, list) and len(saved) == len(now) and all(map(same, saved, now))
    return bool(saved == now or (saved != saved and now != now))


def shown(value: Any, *, nested: bool = False) -> str:
    """For messages, as a user would have written it."""
    if isinstance(value, dict):
        pairs = (f"{key}={shown(item, nested=True)}" for key, item in value.items() if key != TYPE)
        listed = ", ".join(pairs)
        if TYPE in value:
            return f"{value[TYPE]}({listed})" if listed else str(value[TYPE])
        return f"({listed})" if nested else listed or "none"
    if isinstance(value, list):
        listed = ", ".join(shown(item, nested=True) for item in value)
        return f"[{listed}]" if nested else listed or "none"
    return repr(value) if nested else str(value)
