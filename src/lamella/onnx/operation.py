"""One node at work: its attributes, and the values of its inputs."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import FormatError

MOST_AXES = 8
#: By ONNX's codes. Half precision is widened.
_DTYPES = {
    1: "float32",
    10: "float32",
    16: "float32",
    11: "float64",
    9: "bool",
    3: "int8",
    5: "int16",
    6: "int32",
    7: "int64",
    2: "uint8",
    4: "uint16",
    12: "uint32",
    13: "uint64",
}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise FormatError(f"the element type number {code} is not supported")
    return np.dtype(_DTYPES[code])


def check_axes(count: int) -> None:
    if count > MOST_AXES:
        raise FormatError(f"it has {count:,} axes, and the limit is {MOST_AXES}")


class Operation:
    def __init__(
        self,
        kind: str,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        output_count: int,
        opset: int,
    ) -> None:
        self.kind, self.output_count, self.opset = kind, output_count, opset
        self.inputs = list(inputs)
        self._attributes, self._unread = attributes, set(attributes)

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def with_inputs(self, inputs: Iterable[Any]) -> Self:
        other = copy.copy(self)
        other.inputs = list(inputs)
        return other

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute."""
        self._unread.discard(name)
        return self._decoded(self._attributes[name]) if name in self._attributes else default

    def _decoded(self, attribute: Any) -> Any:
        return list(attribute) if type(attribute) is tuple else attribute

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that must have one of these values. The first is its default."""
        if (value := self.get(name, allowed[0])) not in allowed:
            raise FormatError(f"{name}={value!r:.80} is not supported")
        return value

    def skip(self, *names: str) -> None:
        self._unread.difference_update(names)

    def check_all_read(self) -> None:
        if self._unread:
            raise FormatError(f"the attribute {min(self._unread):.80} is not supported")

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """What is an input in newer versions of ONNX, and was an attribute before."""
        given = self.input(position)
        return self.get(name, default) if given is None else given

    def constant(self, position: int, name: str, default: Any = None) -> Any:
        """An argument that must not depend on the data, as an array."""
        value = self.argument(position, name, default)
        if not isinstance(value, np.ndarray | list | int | float | None):
            value = self._as_constant(value, name)
        return None if value is None else np.asarray(value)

    def _as_constant(self, value: Any, name: str) -> Any:
        raise FormatError(f"its {name} must be a constant, but depends on the model's input")

    def weight(self, position: int, name: str) -> Buffer:
        if (value := self.constant(position, name)) is None:
            raise FormatError(f"it has no {name}")
        return np.asarray(value)

    def axes(self, position: int, rank: int, name: str = "axes") -> tuple[int, ...] | None:
        given = self.constant(position, name)
        if given is None:
            return None
        check_axes(given.size)
        return checks.axes(given.reshape(-1).tolist(), rank)

    def axis(self, default: int, rank: int) -> int:
        return checks.axis(self.get("axis", default), rank)
