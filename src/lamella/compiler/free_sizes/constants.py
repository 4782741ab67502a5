"""The numbers and arrays that Python has made from sizes, such as 1 / n, arange(n) and tri(n)."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lamella.compiler.free_sizes.sizes import Extent, Size, fixed_at, is_free, larger, values_of
from lamella.compiler.free_sizes.solving import Solver
from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT64, Buffer, DType
from lamella.core.op import Op, Outputs

#: An array in those trials that tell it, by the trial's position.
Arrays = Mapping[int, Buffer]
_POWERS = (1, -1, 0.5, -0.5)
# Up to here, a whole number can be told from its rounded inverse or root.
_EXACT = 2**20


class Number(NamedTuple):
    """factor * size ** power. The factor broadcasts over the fixed axes."""

    factor: Buffer
    size: Extent = 1
    power: float = 1

    def value(self) -> Any:
        return self.factor * np.float64(self.size) ** self.power


@dataclass(frozen=True, eq=False)
class Ramp(Op):
    """An array made from nothing: `start`, plus for some axes the position times a slope.

    With a `table`, that number picks among its entries, of which the first and the last repeat.
    """

    shape: tuple[Any, ...]
    dtype: DType
    start: Number
    slopes: tuple[tuple[int, Number], ...] = ()
    table: Buffer | None = None

    def infer(self) -> Sequence[Spec]:
        return [Spec(self.shape, self.dtype)]

    def compute(self, out: Outputs) -> None:
        with np.errstate(all="ignore"):
            total = self.start.value()
            for axis, slope in self.slopes:
                total = total + slope.value() * _positions(self.shape, axis)
            if self.table is not None:
                total = self.table.take(total.astype(int), mode="clip")
            out[0][...] = total if self.dtype.kind == "f" else np.round(total * 1.0)

    def gives(self, sizes: Mapping[str, int], array: Buffer) -> bool:
        op: Ramp = fixed_at(self, sizes)
        if op.shape != array.shape:
            return False
        op.compute([made := np.empty(op.shape, op.dtype)])
        return _close(made, array)


def ramps(solver: Solver, shape: tuple[Extent, ...], arrays: Arrays) -> Iterator[Ramp]:
    """Candidates for the op that makes these arrays."""
    free = [axis for axis, extent in enumerate(shape) if is_free(extent)]
    arrays = {trial: array for trial, array in arrays.items() if array.size}
    dtype = next(iter(arrays.values())).dtype
    start = _number(solver, {n: _corner(x, free) for n, x in arrays.items()}, dtype)
    if start is None:
        return
    yield Ramp(shape, dtype, start)
    slopes = [(axis, _slope(solver, arrays, free, axis)) for axis in free]
    known = [(axis, slope) for axis, slope in slopes if slope is not None]
    if len(known) == len(slopes):
        yield Ramp(shape, dtype, start, tuple(item for item in known if item[1].factor.any()))
    largest = max(arrays.values(), key=np.size)
    # A table as long as the trials would fit them all, and say nothing of longer ones.
    most = max(largest.shape[axis] for axis in free) / 2 if free else 0
    yield from (
        x for x in _patterns(shape, largest, free) if x.table is not None and x.table.size <= most
    )


def _patterns(shape: tuple[Extent, ...], array: Buffer, free: list[int]) -> Iterator[Ramp]:
    """Those that follow from the position on one axis, or from the distance to the diagonal."""

    def line(axis: int) -> Buffer:
        return array[tuple(slice(None) if n == axis else 0 for n in range(array.ndim))]

    def head(values: Buffer) -> Buffer:
        return values[: np.flatnonzero(values != values[-1]).max(initial=-1) + 2]

    def number(value: int) -> Number:
        return Number(np.array(value, FLOAT64))

    for axis in free:
        yield Ramp(shape, array.dtype, number(0), ((axis, number(1)),), head(line(axis)))
    for rows, columns in itertools.combinations(free, 2):
        below, above = head(line(rows))[:0:-1], head(line(columns))
        slopes = (rows, number(-1)), (columns, number(1))
        yield Ramp(shape, array.dtype, number(len(below)), slopes, np.concatenate([below, above]))


def _slope(solver: Solver, arrays: Arrays, free: list[int], axis: int) -> Number | None:
    with np.errstate(all="ignore"):
        slopes = {
            trial: (_corner(np.flip(x, axis), free) - _corner(x, free)) / (x.shape[axis] - 1)
            for trial, x in arrays.items()
            if x.shape[axis] > 1
        }
    slope = _number(solver, slopes, next(iter(arrays.values())).dtype) if slopes else None
    # That of linspace(0, 1, 1) would be infinite.
    return slope and slope._replace(size=larger(slope.size, 1) if slope.power < 0 else slope.size)


def _corner(array: Buffer, free: list[int]) -> Buffer:
    key = tuple(slice(1 if axis in free else None) for axis in range(array.ndim))
    return np.asarray(array[key], FLOAT64)


def _number(solver: Solver, arrays: Arrays, dtype: DType) -> Number | None:
    trials, stack = list(arrays), np.stack(list(arrays.values()))
    if _close(stack, np.broadcast_to(stack[0], stack.shape), dtype):
        return Number(stack[0])
    rows = stack.reshape(len(stack), -1)
    telling = rows[:, np.argmax(np.nan_to_num(abs(rows)).max(0))]
    with np.errstate(all="ignore"):
        for size, power in _scalings(solver, trials, telling):
            scales = np.array([values_of(size, len(solver.trials))[n] for n in trials], FLOAT64)
            scales = (scales**power).reshape(-1, *[1] * (stack.ndim - 1))
            best = np.argmax(np.where(np.isfinite(scales), abs(scales), 0))
            factor = stack[best] / scales[best]
            factor = np.where(np.isclose(factor, factor.round(), 3e-7, 0), factor.round(), factor)
            if np.allclose(factor * scales, stack, _tolerance(dtype), 0):
                return Number(factor, size, power)
    return None


def _scalings(solver: Solver, trials: list[int], values: Buffer) -> Iterator[tuple[Extent, float]]:
    known: list[Size] = list(solver.known)
    yield from itertools.product(known, _POWERS)
    for power in _POWERS:
        sizes = values if power == 1 else abs(values) ** (1 / power)
        small = abs(sizes) < _EXACT
        if small.sum() > 2 and np.allclose(sizes[small], sizes[small].round(), 1e-6, 0):
            seen = {n: round(x) for n, x, told in zip(trials, sizes, small, strict=True) if told}
            if (size := solver.solved(seen)) is not None:
                yield size, power
    products = (x * y for x, y in itertools.combinations_with_replacement(known, 2))
    near = (x + shift for x in known for shift in (-1, 1))
    yield from itertools.product([*near, *products], _POWERS)


def _positions(shape: tuple[int, ...], axis: int) -> Buffer:
    return np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))


def _tolerance(dtype: DType) -> float:
    return 8 * float(np.finfo(dtype).eps) if dtype.kind == "f" else 1e-14


def _close(made: Buffer, wanted: Buffer, dtype: DType | None = None) -> bool:
    if wanted.dtype.kind != "f":
        return np.array_equal(made, wanted)
    tolerance = _tolerance(dtype or wanted.dtype)
    # A ramp that crosses zero is rounded there as much as at its ends.
    largest = np.max(abs(wanted), where=np.isfinite(wanted), initial=0) if dtype is None else 0
    return np.allclose(made, wanted, tolerance, tolerance * largest, equal_nan=True)
