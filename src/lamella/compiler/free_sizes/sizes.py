"""Whole numbers that follow from the free sizes of a program's inputs."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

#: A value for each free axis, by its name.
Sizes = Mapping[str, int]
AXIS = "axis"
FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


class NotFixedError(TypeError):
    """A `Size` was used where only a fixed number will do."""


def _method(function: str, flipped: bool = False) -> Callable[["Size", Any], Any]:
    return lambda *operands: combined(function, *(operands[::-1] if flipped else operands))


class Size:
    """A formula of the free sizes, and its value in each trial. It equals any other with those."""

    __slots__ = ("function", "operands", "values")

    def __init__(self, function: str, operands: tuple[Any, ...], values: tuple[int, ...]) -> None:
        #: One of `FUNCTIONS` of two numbers or Sizes, or `AXIS` of a name.
        self.function, self.operands, self.values = function, operands, values

    __add__, __radd__ = _method("+"), _method("+", True)
    __sub__, __rsub__ = _method("-"), _method("-", True)
    __mul__, __rmul__ = _method("*"), _method("*", True)
    __floordiv__, __rfloordiv__ = _method("//"), _method("//", True)
    __mod__, __rmod__ = _method("%"), _method("%", True)

    def __neg__(self) -> Any:
        return combined("-", 0, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.values == other.values

    def __hash__(self) -> int:
        return hash(self.values)

    def __bool__(self) -> bool:
        raise NotFixedError

    def __index__(self) -> int:
        raise NotFixedError

    def derived(self, function: str, operands: tuple[Any, ...], values: tuple[int, ...]) -> "Size":
        """Another of its own kind."""
        return Size(function, operands, values)

    def at(self, sizes: Sizes) -> int:
        if self.function == AXIS:
            return sizes[self.operands[0]]
        return FUNCTIONS[self.function](*(value_at(item, sizes) for item in self.operands))

    def __repr__(self) -> str:
        first, second = self.operands[0], self.operands[-1]
        if self.function in (AXIS, "min", "max"):
            return str(first) if self.function == AXIS else f"{self.function}{self.operands}"
        return f"({first} {self.function} {second})"


Extent = int | Size


def combined(function: str, first: Extent, second: Extent) -> Any:
    """A plain number if it is the same in all trials, and one of the two if it equals that."""
    count = max(len(values_of(first)), len(values_of(second)))
    values = tuple(map(FUNCTIONS[function], values_of(first, count), values_of(second, count)))
    if len(set(values)) == 1:
        return values[0]
    like: Any = first if isinstance(first, Size) else second
    result = like.derived(function, (first, second), values)
    return next(item for item in (first, second, result) if item == result)


def smaller(first: Extent, second: Extent) -> Any:
    return combined("min", first, second)


def larger(first: Extent, second: Extent) -> Any:
    return combined("max", first, second)


def values_of(extent: Extent, count: int = 1) -> tuple[int, ...]:
    return extent.values if isinstance(extent, Size) else (int(extent),) * count


def value_at(extent: Extent, sizes: Sizes) -> int:
    return extent.at(sizes) if isinstance(extent, Size) else extent


def axes_in(extent: Extent) -> set[str]:
    """The names of the free axes that it follows from."""
    if not isinstance(extent, Size):
        return set()
    if extent.function == AXIS:
        return {*extent.operands}
    return {name for operand in extent.operands for name in axes_in(operand)}


def is_free(item: Any) -> bool:
    """Whether there is a `Size` anywhere in a setting, a shape or an op."""
    if is_dataclass(item):
        return any(is_free(getattr(item, field.name)) for field in fields(item))
    return any(map(is_free, item)) if isinstance(item, tuple | list) else isinstance(item, Size)


def fixed_at(item: Any, sizes: Sizes) -> Any:
    """A setting, a shape or an op, with a number in the place of each `Size`."""
    if isinstance(item, Size):
        return item.at(sizes)
    if isinstance(item, tuple):
        return like_tuple(item, [x if type(x) is int else fixed_at(x, sizes) for x in item])
    if not is_free(item):
        return item
    return replace(item, **{f.name: fixed_at(getattr(item, f.name), sizes) for f in fields(item)})


def like_tuple(old: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return type(old)(*items) if hasattr(old, "_fields") else tuple(items)
