"""The part of a layer that finds and manages its weights and its sublayers."""

import copy
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cache
from itertools import zip_longest
from typing import Any, ClassVar, Self

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core.array import Array
from lamella.core.context import Context
from lamella.core.devices import CPU, usable
from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer, DType, as_dtype, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.storage import Storage


class Stateful:
    """Finds Variables and sublayers among its attributes, also inside lists, tuples and dicts.

    A Variable that requires a gradient is a parameter. Any other is state that is saved but not
    trained, unless its attribute's name starts with an underscore.
    """

    #: The type of the weights, to which a model converts NumPy input.
    dtype: DType = FLOAT32
    device = CPU
    frozen = False
    #: Whether a call goes on from where the last one ended.
    stateful = False
    #: False if `astype` must leave its own Variables as they are.
    _state_follows_dtype: ClassVar[bool] = True
    #: Raised by every change of an attribute, so that plans made before it are not used.
    _revision = 0
    #: Parameters stay parameters when they stop requiring a gradient.
    _known_parameters: tuple[Variable, ...] = ()
    #: Attributes that only refer to what is found elsewhere.
    _bookkeeping: ClassVar[tuple[str, ...]] = ("_known_parameters", "_arguments", "_watchers")

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        if not isinstance(getattr(type(self), name, None), property):
            self.__dict__["_revision"] = self._revision + 1
            if watchers := self.__dict__.get("_watchers"):
                watchers.notify()

    def children(self) -> dict[str, "Stateful"]:
        """The direct sublayers, by name."""
        return {name: item for name, item in self._members() if isinstance(item, Stateful)}

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """This layer and all below it, each once, with the prefix of the names of its state."""
        seen: set[int] = set()
        stack: list[tuple[str, Stateful]] = [(prefix, self)]
        while stack:
            path, layer = stack.pop()
            if id(layer) not in seen:
                seen.add(id(layer))
                yield path, layer
                stack += [(f"{path}{name}.", item) for name, item in layer.children().items()][::-1]

    def variables(self) -> dict[str, Variable]:
        """The parameters and the other state, by name. A tied weight has several names."""
        return {
            path + name: variable
            for path, layer in self.walk()
            for name, variable in layer._own_variables().items()
        }

    def _weights(self) -> list[Variable]:
        """`parameters`, as far as they have been made."""
        unique: dict[Storage, Variable] = {}
        for _, layer in self.walk():
            for parameter in layer._own_parameters():
                unique.setdefault(parameter.grad.storage, parameter)
        return list(unique.values())

    def state(self) -> dict[str, Buffer]:
        """NumPy copies of the weights and the running statistics, by name."""
        return {name: variable.numpy() for name, variable in self.variables().items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Sets all that `state()` gives. If a name or a shape is off, nothing is changed."""
        if not isinstance(state, Mapping):
            raise ArgumentTypeError(f"load_state takes a dict, got {type(state).__name__}")
        variables = self.variables()
        missing = [name for name in variables if name not in state]
        unknown = [name for name in state if name not in variables]
        if missing or unknown:
            hint = "" if variables else "; a layer has no weights until it is built by a call"
            raise ArgumentError(
                f"the state does not fit: missing {missing}, unknown {unknown}{hint}"
            )
        arrays = {name: as_numbers(state[name], name) for name in variables}
        for name, variable in variables.items():
            if arrays[name].shape != variable.shape:
                raise ShapeError(f"{name} wants shape {variable.shape}, got {arrays[name].shape}")
        for name, variable in variables.items():
            variable.assign(arrays[name])

    def gradients(self) -> dict[str, Buffer]:
        """NumPy copies of the weights' gradients, by the names of `state()`."""
        weights = set(
            map(id, (item for _, layer in self.walk() for item in layer._own_parameters()))
        )
        return {name: np.array(v.grad) for name, v in self.variables().items() if id(v) in weights}

    def replace_weights(self, other: "Stateful") -> None:
        """Copies the weights and the other state of a like layer, once. The two stay apart."""
        pairs = [(mine, theirs.numpy()) for _, _, mine, theirs in self._paired_with(other)]
        for mine, values in pairs:
            mine.assign(values)

    def share_weights(self, other: "Stateful") -> None:
        """Uses the very Variables of a like layer from now on, so that their gradients add up."""
        for layer, name, _, theirs in self._paired_with(other):
            attribute = name.partition(".")[0]
            setattr(
                layer, attribute, _with_item(getattr(layer, attribute), attribute, name, theirs)
            )

    def _paired_with(self, other: Any) -> list[tuple["Stateful", str, Variable, Variable]]:
        """Each Variable with its owner and name, and the other's. Layers' names may differ."""
        if not isinstance(other, Stateful):
            raise ArgumentTypeError(f"expected a layer, got {other!r}")
        mine, theirs = (
            [(layer, *item) for _, layer in root.walk() for item in layer._own_variables().items()]
            for root in (self, other)
        )
        found = [
            [f"{name} {variable.shape}" for _, name, variable in side] for side in (mine, theirs)
        ]
        if found[0] != found[1] or not mine:
            unbuilt = "" if mine and theirs else "; a layer has none until it is built by a call"
            first = next((pair for pair in zip_longest(*found) if pair[0] != pair[1]), (None, None))
            raise ShapeError(
                f"the weights do not match: {self!r} has {first[0] or 'nothing'} where {other!r} "
                f"has {first[1] or 'nothing'}{unbuilt}"
            )
        return [(*own, variable) for own, (_, _, variable) in zip(mine, theirs, strict=True)]

    def clone(self) -> Self:
        """A deep copy, with weights of its own."""
        return copy.deepcopy(self)

    def to(self, device: str) -> Self:
        """Chooses the device that this layer and those below it compute on.

        The weights go to the GPU when they are first used, and come back from it at once.
        """
        _move([layer for _, layer in self.walk()], usable(device))
        return self

    def freeze(self) -> Self:
        """Stops training the weights here and below. Gradients still pass through."""
        _set_frozen([layer for _, layer in self.walk()], True)
        return self

    def unfreeze(self) -> Self:
        """Trains the weights here and below again."""
        _set_frozen([layer for _, layer in self.walk()], False)
        return self

    def reset_state(self) -> None:
        """Forgets what stateful layers, here and below, carry from call to call."""
        for _, layer in self.walk():
            layer._reset_state()

    def _reset_state(self) -> None:
        """Forgets this layer's own part."""

    def astype(self, dtype: Any) -> Self:
        """Converts the weights to float32 or float64, in place."""
        chosen = as_dtype(dtype)
        if chosen not in (FLOAT32, FLOAT64):
            raise ArgumentError(f"a layer is float32 or float64, got {chosen}")
        _convert([layer for _, layer in self.walk()], chosen)
        return self

    def _pass_on(self, layers: Sequence["Stateful"]) -> None:
        """Catches up on the `freeze`, `astype` and `to` that these new layers have missed."""
        if self.frozen:
            _set_frozen(layers, True)
        if self.dtype != Stateful.dtype:
            _convert(layers, self.dtype)
        self._pass_on_device(layers)

    def _pass_on_device(self, layers: Sequence["Stateful"]) -> None:
        """To those that have not been given one of their own."""
        if self.device != CPU:
            _move([layer for layer in layers if "device" not in vars(layer)], self.device)

    def _own_parameters(self) -> list[Variable]:
        known = set(map(id, self._known_parameters))
        found = [v for _, v in self._own_leaves() if v.requires_grad or id(v) in known]
        self.__dict__["_known_parameters"] = tuple(found)
        return found

    def _own_variables(self) -> dict[str, Variable]:
        parameters = set(map(id, self._own_parameters()))
        return {
            name: variable
            for name, variable in self._own_leaves()
            if not name.startswith("_") or id(variable) in parameters
        }

    def _own_leaves(self) -> list[tuple[str, Variable]]:
        return [
            (name, item)
            for name, item in self._members()
            if isinstance(item, Variable) and item.is_leaf and not item.closed
        ]

    def _members(self) -> Iterator[tuple[str, Any]]:
        for name, value in list(vars(self).items()):
            if name not in self._bookkeeping:
                yield from _unpack(name, value)


def _set_frozen(layers: Sequence[Stateful], frozen: bool) -> None:
    for layer in layers:
        layer.frozen = frozen
        for parameter in layer._own_parameters():
            parameter.requires_grad = not frozen


def _move(layers: Sequence[Stateful], device: str) -> None:
    for layer in layers:
        if vars(layer).get("device") != device:  # Setting it would discard the plans.
            layer.device = device
        for _, variable in layer._own_leaves() if device == CPU else ():
            variable.data.storage.leave_gpu()
            variable.grad.storage.leave_gpu()


def _convert(layers: Sequence[Stateful], dtype: DType) -> None:
    @cache  # Each storage is converted once, so views stay views.
    def converted(storage: Storage) -> Storage:
        values = None if storage.untouched else Array(storage).read(Context(dtype=dtype)).copy()
        return Storage(storage.shape, dtype, values)

    for layer in layers:
        layer.dtype = dtype
        for _, variable in layer._own_leaves() if layer._state_follows_dtype else ():
            if variable.dtype.kind == "f" and variable.dtype != dtype:
                variable.data.storage.watchers.notify()  # Another model may share the Variable.
                variable._grad = Array(converted(variable.grad.storage), variable.shape)
                variable._data = Array(converted(variable.data.storage), variable.shape)


def _with_item(holder: Any, path: str, wanted: str, item: Variable) -> Any:
    """An attribute's value, with `item` at the path `wanted` of those that `_unpack` gives."""
    if path == wanted:
        return item
    if not (wanted.startswith(f"{path}.") and isinstance(holder, dict | list | tuple)):
        return holder
    if isinstance(holder, tuple):
        items = _with_item(list(holder), path, wanted, item)
        return getattr(type(holder), "_make", type(holder))(items)
    changed = copy.copy(holder)
    for key, each in holder.items() if isinstance(holder, dict) else enumerate(holder):
        changed[key] = _with_item(each, f"{path}.{key}", wanted, item)
    return changed


def _unpack(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Variable | Stateful):
        yield name, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unpack(f"{name}.{key}", item)
    elif isinstance(value, Set) and any(isinstance(item, Variable | Stateful) for item in value):
        raise ArgumentTypeError(f"{name} is a set, whose weights would have no names; use a list")
