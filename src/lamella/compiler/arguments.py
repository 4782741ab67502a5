"""The arguments of a function with `static=True`: the data among them, and a key for all else."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from lamella.autograd.tape import grad_enabled
from lamella.autograd.variable import Variable
from lamella.core.array import Array
from lamella.core.dtypes import float_dtype_for
from lamella.core.recording import current_origin
from lamella.core.storage import Storage

#: What cannot change, and so is compared by its value.
PLAIN: tuple[type, ...] = (type(None), int, float, str, bytes, np.generic)


class Argument(Variable):
    """Stands for a NumPy array among the arguments. A model converts it, as it would the array."""

    __slots__ = ()


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        #: The arrays, and the Variables that are no more than that.
        self.data: list[Any] = []
        #: Whether the key and the data tell all that there is to know of them.
        self.complete = True
        named = self._key(kwargs) if kwargs else None
        self.key: Hashable = (self._key(args), named, grad_enabled.get(), current_origin.get())

    def _key(self, value: Any) -> Any:
        if _is_data(value):
            self.data.append(value)
            return isinstance(value, Variable), value.shape, value.dtype
        if isinstance(value, list | tuple):
            return type(value), *map(self._key, value)
        if isinstance(value, dict):
            return type(value), *((name, self._key(item)) for name, item in value.items())
        if isinstance(value, PLAIN):
            return type(value), repr(value)
        self.complete &= _stands_for_itself(value)
        return _Identity(value)


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _is_data(value: Any) -> bool:
    if isinstance(value, Variable):
        return not (value.requires_grad or value.time_axes)
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and not np.ma.isMA(value)


def _stands_for_itself(value: Any) -> bool:
    """A weight or a layer does. A data frame or a dataclass may be filled anew for each call."""
    if isinstance(value, Variable):
        return value.is_leaf and not value.time_axes
    return type(value).__hash__ is not None and not hasattr(value, "__array__")


class StandIns:
    """Calls a function on Variables that are its own, so that it cannot also have captured them."""

    def __init__(self, arguments: Arguments, *, for_variables: bool) -> None:
        self._arguments, self._for_variables = arguments, for_variables
        #: One for each item of the arguments' `data`.
        self.variables: list[Variable] = []
        self._originals: dict[int, Any] = {}
        #: Each list or dict, the one that the function gets, and what that held at first.
        self._containers: list[tuple[Any, Any, list[Any]]] = []
        self._kwargs, self._args = map(self._replaced, (arguments.kwargs, arguments.args))

    def call(self, function: Callable[..., Any]) -> Any:
        return function(*self._args, **self._kwargs)

    def pass_on_changes(self) -> bool:
        """What the function has done to a list or a dict, if anything, is done to the caller's."""
        changed = False
        for original, given, before in self._containers:
            if list(map(id, before)) != list(map(id, _contents(given))):
                changed = True
                _refill(original, given, lambda item: self._originals.get(id(item), item))
        return changed

    def _replaced(self, value: Any) -> Any:
        if _is_data(value):
            given: Any = self._stand_in(value)
            self.variables.append(given)
        elif isinstance(value, tuple):
            given = getattr(type(value), "_make", type(value))(list(map(self._replaced, value)))
        elif isinstance(value, list | dict):
            count, given = len(self.variables), copy.copy(value)
            _refill(given, value, self._replaced)
            given = given if len(self.variables) > count else value
            self._containers.append((value, given, _contents(given)))
        else:
            return value
        self._originals[id(given)] = value
        return given

    def _stand_in(self, value: Any) -> Variable:
        if isinstance(value, Variable):
            if not self._for_variables:
                value.data.storage.transient = True
                return value
            kind, values = Variable, value.data.read()
        else:
            kind, values = Argument, value
        dtype = float_dtype_for(values) if values.dtype.kind == "f" else values.dtype
        storage = Storage(values.shape, dtype.newbyteorder("="), None)
        storage.adopt(np.array(values, storage.dtype))
        return kind(Array(storage))


def _contents(container: list[Any] | dict[Any, Any]) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(target: Any, source: Any, function: Callable[[Any], Any]) -> None:
    if isinstance(source, dict):
        items = {name: function(item) for name, item in source.items()}
        target.clear()
        target.update(items)
    else:
        target[:] = list(map(function, source))
