"""Checks of users' arguments, each of which returns the value in its plain form."""

import math
import numbers
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from lamella.core.errors import ArgumentError, ArgumentTypeError, IndexingError

Ints = int | Sequence[int]

# NumPy's own limit on the number of axes.
_MAX_AXES = 64


_F = TypeVar("_F", bound=Callable[..., Any])


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def remembered(function: _F) -> _F:
    """Keeps a function's results for arguments that can be hashed. Others go to it every time."""
    cached = lru_cache(maxsize=1024, typed=True)(function)

    @wraps(function)
    def recall(*args: Any, **kwargs: Any) -> Any:
        try:
            hash((args, *kwargs.values()))
        except TypeError:
            return function(*args, **kwargs)
        return cached(*args, **kwargs)

    return cast(_F, recall)


def listed(value: Any) -> list[Any]:
    """The items of a collection. An array, or anything that has no items, is one item itself."""
    several = isinstance(value, Iterable) and not hasattr(type(value), "shape")
    return list(value) if several else [value]


def integer(name: str, value: Any, minimum: int | None = None, maximum: int | None = None) -> int:
    # An abstract class is slow to check, and a traced step checks hundreds of plain numbers.
    if type(value) is not int and (
        isinstance(value, bool) or not isinstance(value, numbers.Integral)
    ):
        raise ArgumentTypeError(f"{name} must be an integer, got {value!r}")
    result = operator.index(value)
    if minimum is not None and result < minimum:
        raise ArgumentError(f"{name} must be at least {minimum}, got {result}")
    if maximum is not None and result > maximum:
        raise ArgumentError(f"{name} must be at most {maximum}, got {result}")
    return result


def integers(name: str, value: Any, minimum: int | None = None) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    items = value if is_sequence(value) else (value,)
    return tuple(integer(name, item, minimum) for item in items)


def real(name: str, value: Any) -> float:
    """Any number that a float can hold, infinities and NaN too."""
    if type(value) not in (float, int) and not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, got {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(f"{name} is too large for a float") from None


def number(
    name: str, value: Any, minimum: float, maximum: float = math.inf, *, below: bool = False
) -> float:
    """A finite number from `minimum` to `maximum`; with `below`, the maximum itself is refused."""
    if isinstance(value, bool):
        raise ArgumentTypeError(f"{name} must be a number, got {value!r}")
    result = real(name, value)
    if not (math.isfinite(result) and minimum <= result <= maximum) or (
        below and result == maximum
    ):
        upper = "finite" if math.isinf(maximum) else f"{'below' if below else 'at most'} {maximum}"
        raise ArgumentError(f"{name} must be at least {minimum} and {upper}, got {value!r}")
    return result


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def shape(value: Any) -> tuple[int, ...]:
    extents = integers("each extent of a shape", value, 0)
    if len(extents) > _MAX_AXES:
        raise ArgumentError(f"a shape has at most {_MAX_AXES} axes, got {len(extents)}")
    return extents


def axis(value: Any, ndim: int) -> int:
    """An axis counted as in NumPy, as a position from the front."""
    position = integer("axis", value)
    if not -ndim <= position < ndim:
        raise IndexingError(f"axis {position} is out of range for {ndim} dimensions")
    return position % ndim


def axes(value: Any, ndim: int) -> tuple[int, ...]:
    """One axis or several, in the order given; None is all of them."""
    if value is None:
        return tuple(range(ndim))
    positions = tuple(axis(item, ndim) for item in integers("axis", value))
    if len(set(positions)) != len(positions):
        raise ArgumentError(f"an axis is repeated in {value!r}")
    return positions
