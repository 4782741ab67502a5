"""Sizes that the compiler can take for numbers, so that one lowering holds for all lengths.

Arithmetic on them gives formulas, and two are equal only if they are so in every trial. So
whatever the compiler concludes from an equality, such as that two axes merge, holds for any
lengths. An order, or a float, is that at the usual lengths: the compiler uses those only to choose
between ways that are all right. Nothing turns one into a plain int unnoticed.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from lamella.compiler.free_sizes.sizes import (
    AXIS,
    Extent,
    Size,
    Sizes,
    combined,
    is_free,
    like_tuple,
)


def _ordering(test: Callable[[Any, Any], bool]) -> Callable[["UsualSize", Any], bool]:
    def compare(size: "UsualSize", other: Any) -> bool:
        if isinstance(other, Size):
            return test((size.values[0], max(size.values)), (other.values[0], max(other.values)))
        # `n > 1` asks whether an axis counts, and it does if it ever does.
        return test(max(size.values), other) if other <= 1 else test(size.values[0], other)

    return compare


class UsualSize(Size):
    """Its first value is that at the usual lengths."""

    __slots__ = ("family",)
    __array_ufunc__ = None
    #: Caches outlive a program, and must not take another's formulas for its own.
    family: object

    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)
    __hash__ = Size.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UsualSize) and (
            (self.family, self.values) == (other.family, other.values)
        )

    def __bool__(self) -> bool:
        return True

    def __float__(self) -> float:
        return float(self.values[0])

    def __truediv__(self, other: Any) -> float:
        return float(self) / float(other)

    def __rtruediv__(self, other: Any) -> float:
        return float(other) / float(self)

    def __abs__(self) -> Any:
        return combined("max", self, -self)

    def __deepcopy__(self, _: Any) -> "UsualSize":
        return self

    def derived(self, function: str, operands: tuple[Any, ...], values: tuple[int, ...]) -> Size:
        size = UsualSize(function, operands, values)
        size.family = self.family
        return size


class Rebasing:
    """Gives formulas their values in other trials. With `usual`, the first is the usual one."""

    def __init__(self, trials: Sequence[Sizes], *, usual: bool = False) -> None:
        self._trials, self._usual, self._family = trials, usual, object()
        self._known: dict[Size, Extent] = {}
        #: The first formula to be found with some values serves for all that have them.
        self._first: dict[Extent, Extent] = {}

    def __call__(self, item: Any) -> Any:
        """Of a size, a setting, a shape or an op."""
        if isinstance(item, Size):
            if item not in self._known:
                made = self._size(item)
                self._known[item] = self._first.setdefault(made, made)
            return self._known[item]
        if isinstance(item, tuple):
            return like_tuple(item, [*map(self, item)])
        if is_dataclass(item) and is_free(item):
            own: Any = item
            return replace(own, **{f.name: self(getattr(own, f.name)) for f in fields(own)})
        return item

    def _size(self, old: Size) -> Extent:
        if old.function != AXIS:
            made: Extent = combined(old.function, *map(self, old.operands))
            return made
        values = tuple(sizes[old.operands[0]] for sizes in self._trials)
        if not self._usual:
            return Size(AXIS, old.operands, values)
        size = UsualSize(AXIS, old.operands, values)
        size.family = self._family
        return size


def bounds(extent: Extent, axes: Mapping[str, tuple[int, int]]) -> tuple[int, int]:
    """It lies between these two, if each axis lies between its own. Both are included."""
    if not isinstance(extent, Size):
        return extent, extent
    if extent.function == AXIS:
        return axes[extent.operands[0]]
    (a, b), (c, d) = (bounds(operand, axes) for operand in extent.operands)
    match extent.function:
        case "+":
            return a + c, b + d
        case "-":
            return a - d, b - c
        case "*":
            corners = [a * c, a * d, b * c, b * d]
        case "//":
            divisors = [n for n in (c, d, -1, 1) if n and c <= n <= d]
            corners = [x // n for x in (a, b) for n in divisors] + [0] * (c <= 0 <= d)
        case "%":
            return min(c + 1, 0), max(d - 1, 0)
        case _:
            pick = min if extent.function == "min" else max
            return pick(a, c), pick(b, d)
    return min(corners), max(corners)
