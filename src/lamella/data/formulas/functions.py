"""What the operators and functions of expressions compute.

Truth is 1 or 0, and NaN where it depends on a missing value. So a missing value is never taken
for a number, and `isfinite(x) && x > 0` is simply false for it.
"""

import ast
import math
from functools import reduce
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.derived import check_lengths, check_no_null_list, sequences_of
from lamella.data.formulas import integers
from lamella.data.formulas.integers import Function, exactly, in_floats, is_large, rounded
from lamella.data.ragged import Ragged, Values, cells, mapped, ranges

#: An object that may or may not have passed a condition. It is a NaN of its own.
UNDECIDED = np.uint64(0x7FFA << 48).view(np.float64)


def elementwise(function: Function, *arguments: Any) -> Values:
    """A sample's single number goes with each cell of its arrays and sequences."""
    if any(isinstance(item, Ragged) for item in arguments):
        arguments = tuple(sequences_of(x) if len(x.shape) == 2 else x for x in arguments)
    sequences = [item for item in arguments if isinstance(item, Ragged)]
    plain = [cells(item) for item in arguments]
    if sequences:
        check_lengths({f"sequence {at + 1}": item for at, item in enumerate(sequences)})
        for at, item in enumerate(arguments):
            if not isinstance(item, Ragged) and np.ndim(item):
                if item.ndim > 1:
                    raise ValueError("a sequence cannot be combined with an array")
                plain[at] = np.repeat(item, sequences[0].lengths)
    ndim = max(map(np.ndim, plain))
    aligned = [item[:, *[None] * (ndim - 1)] if np.ndim(item) == 1 else item for item in plain]
    result = integers.widened(function(*aligned))
    return Ragged(result, sequences[0].lengths) if sequences else result


def _truth(known: Buffer, *operands: Buffer) -> Buffer:
    missing = [item == "" if item.dtype.kind == "U" else item != item for item in operands]
    return np.where(reduce(np.logical_or, missing), np.nan, known)


def _comparison(function: Function) -> Function:
    return lambda a, b: _truth(function(a, b), a, b)


def both(a: Buffer, b: Buffer) -> Buffer:
    return np.where((a == 0) | (b == 0), 0.0, _truth(np.ones(()), a, b))


def negation(a: Buffer) -> Buffer:
    return _truth(a == 0, a)


def either(a: Buffer, b: Buffer) -> Buffer:
    return negation(both(negation(a), negation(b)))


def _extreme(function: Function) -> Function:
    """Among Python's numbers, a missing one would lose or win by its position."""
    return lambda *them: _truth(function(*them), *them) if is_large(*them) else function(*them)


def _power(base: Buffer, exponent: Buffer) -> Buffer:
    """A float, unless whole numbers give one that is too large to be exact, as in 2**60 + 1."""
    rough = _truth(np.float_power(rounded(base), rounded(exponent)), base, exponent)
    whole = base.dtype.kind != "f" and exponent.dtype.kind != "f" and (exponent >= 0).all()
    if whole and (not rough.ndim or integers.magnitude(rough) >= integers.EXACT_IN_FLOAT64):
        return _whole_power(base, exponent)  # type: ignore[no-any-return]
    return rough


def _shift(function: np.ufunc, direction: int) -> Function:
    shifted = exactly(function, lambda values, count: values * 2.0 ** (direction * count))

    def checked(values: Buffer, count: Buffer) -> Any:
        if (count < 0).any():
            raise ValueError("bits cannot be shifted by a negative number")
        return shifted(values, count)

    return checked


def _remainder(a: Buffer, b: Buffer) -> Buffer:
    return np.where(b == 0, np.nan, np.fmod(a, b))


def _quotient(a: Buffer, b: Buffer) -> Buffer:
    """Rounded down, as in Python."""
    if not (zero := b == 0).any():
        return np.asarray(np.floor_divide(a, b))
    return np.where(zero, np.nan, np.floor_divide(a, np.where(zero, 1, b)))


def _whole(function: Function) -> Function:
    """A rounding, which leaves whole numbers exact."""
    return lambda x: (
        function(x) if x.dtype.kind == "f" else x if integers.are_whole(x) else function(rounded(x))
    )


def _reduction(function: np.ufunc, empty: float) -> Function:
    def over_each_sample(values: Values) -> Buffer:
        flat = cells(values)
        flat = flat.reshape(len(flat), math.prod(flat.shape[1:]))
        if flat.dtype.kind == "i" and function is np.add:
            steps = values.lengths.max(initial=0) if isinstance(values, Ragged) else 1
            if integers.magnitude(flat) * flat.shape[1] * steps >= integers.EXACT_IN_FLOAT64:
                flat = flat.astype(object)
        totals: Buffer = function.reduce(flat, axis=1)
        if isinstance(values, Ragged):
            result, held = filled(len(values), empty, flat), values.lengths > 0
            result[held] = function.reduceat(totals, values.starts[held])
            totals = result
        if is_large(flat) and (flat != flat).any():
            return _truth(totals, _sum(mapped(values, rounded)))
        return totals

    return over_each_sample


def filled(shape: int | tuple[int, ...], value: float, like: Buffer) -> Buffer:
    """Of a type that holds a missing value as well as the numbers of `like`."""
    return np.full(shape, value, object if is_large(like) else np.float64)


def _count(values: Values) -> Buffer:
    if isinstance(values, Ragged):
        return values.lengths.astype(np.int64)
    return np.full(len(values), math.prod(values.shape[1:]))


def _length(values: Values) -> Buffer:
    check_no_null_list(values)
    if isinstance(values, Ragged) and values.dtype.kind in "fO":
        flat = rounded(values.values)
        undecided = np.abs(flat).view(np.uint64) == UNDECIDED.view(np.uint64)
        if undecided.any():
            return np.where(_sum(Ragged(undecided * 1, values.lengths)), np.nan, values.lengths)
    return _count(values)


def indexed(values: Values, index: tuple[int | slice, ...]) -> Values:
    """Of each sample. A step that a sequence does not have is missing."""
    if not isinstance(values, Ragged):
        return values[:, *index]
    if len(index) > 1:
        raise IndexError("a sequence takes one index")
    (step,), lengths = index, values.lengths

    def position(at: int) -> Buffer:
        return np.full(len(lengths), at) if at >= 0 else lengths + at

    if isinstance(step, slice):
        start = np.clip(position(step.start or 0), 0, lengths)
        stop = lengths if step.stop is None else np.clip(position(step.stop), start, lengths)
        kept = (stop - start).astype(np.int32)
        return Ragged(values.values[ranges(values.starts + start, kept)], kept)
    present = (position(step) >= 0) & (position(step) < lengths)
    result = filled((len(values), *values.values.shape[1:]), np.nan, values.values)
    result[present] = values.values[(values.starts + position(step))[present]]
    return result[:, 0] if result.shape[1:] == (1,) else result


_whole_power = exactly(np.power, np.float_power)

OPERATORS: dict[type, Function] = {
    ast.Add: exactly(np.add, np.add),
    ast.Sub: exactly(np.subtract, np.subtract),
    ast.Mult: exactly(np.multiply, np.multiply),
    ast.Div: in_floats(np.true_divide),
    ast.FloorDiv: exactly(_quotient, np.true_divide),
    ast.Mod: exactly(_remainder, np.fmod, np.frompyfunc(integers.remainder, 2, 1)),
    ast.Pow: _power,
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.RShift: _shift(np.right_shift, -1),
    ast.LShift: _shift(np.left_shift, 1),
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: negation,
    ast.Invert: negation,
    ast.And: both,
    ast.Or: either,
    ast.Eq: _comparison(np.equal),
    ast.NotEq: _comparison(np.not_equal),
    ast.Lt: _comparison(np.less),
    ast.LtE: _comparison(np.less_equal),
    ast.Gt: _comparison(np.greater),
    ast.GtE: _comparison(np.greater_equal),
}

_UNARY = "sqrt exp log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil sign cbrt expm1"
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_sum = _reduction(np.add, 0)


def _as_floats(values: Buffer) -> Buffer:
    return values.astype(np.float64)


def _true_cells(values: Values) -> Buffer:
    counts: Buffer = _sum(elementwise(OPERATORS[ast.NotEq], values, np.zeros(())))
    return counts


#: By name and number of arguments.
ELEMENTWISE: dict[tuple[str, int], Function] = {
    **{(name, 1): in_floats(getattr(np, name)) for name in _UNARY.split()},
    **{(f"a{name}", 1): in_floats(getattr(np, f"arc{name}")) for name in _INVERSES},
    ("int", 1): _whole(np.trunc),
    ("trunc", 1): _whole(np.trunc),
    ("rint", 1): _whole(np.rint),
    ("round", 1): _whole(lambda x: np.trunc(x + np.copysign(0.5, x))),
    ("erf", 1): in_floats(np.vectorize(math.erf, [float])),
    ("abs", 1): np.abs,
    ("fabs", 1): np.abs,
    ("atan2", 2): in_floats(np.arctan2),
    ("hypot", 2): in_floats(np.hypot),
    ("pow", 2): OPERATORS[ast.Pow],
    ("power", 2): OPERATORS[ast.Pow],
    ("min", 2): _extreme(np.minimum),
    ("max", 2): _extreme(np.maximum),
    ("clip", 3): _extreme(np.clip),
    ("isnan", 1): in_floats(np.isnan),
    ("isfinite", 1): in_floats(np.isfinite),
    ("fill", 2): lambda x, value: np.where(np.isfinite(rounded(x)), x, value),
    ("where", 3): lambda condition, a, b: _truth(
        np.asarray(np.where(condition != 0, a, b)), condition
    ),
}
#: In these spellings they give 0 for an empty list, as in ROOT, and not a missing value.
ZERO_IF_EMPTY: dict[str, Function] = {
    "Min$": _reduction(np.minimum, 0),
    "Max$": _reduction(np.maximum, 0),
    "Mean": lambda values: rounded(_sum(values)) / np.maximum(_count(values), 1),
}
#: Functions of all of a sample's cells.
REDUCTIONS: dict[str, Function] = {
    "len": _length,
    "length": _length,
    "sum": _sum,
    "prod": lambda values: _reduction(np.multiply, 1)(mapped(values, _as_floats)),
    "mean": lambda values: rounded(_sum(values)) / _count(values),
    "any": lambda values: np.sign(_true_cells(values)),
    "all": lambda values: 1 - np.sign(_count(values) - _true_cells(values)),
    "min": _reduction(np.minimum, np.nan),
    "max": _reduction(np.maximum, np.nan),
    **ZERO_IF_EMPTY,
}
