"""Writes padding, cropping and interpolation along free axes as copies and gathers.

The kernel for `Resample` has a table of all cells among its settings, which no formula could give.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

from lamella.compiler.free_sizes.sizes import is_free
from lamella.compiler.passes.rows.moves import Builder
from lamella.compiler.program import Value
from lamella.compiler.standalone.formulas import Formula
from lamella.core.dtypes import FLOAT32, FLOAT64, INT64
from lamella.primitives import expression as ex
from lamella.primitives import resample
from lamella.primitives.expression import Term
from lamella.primitives.gather import Gather
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Slice, SliceGradient
from lamella.primitives.resample import Repeat, Resample


def is_rewritten(op: Resample) -> bool:
    """A slice is, even of fixed axes, since it then becomes a view."""
    rules = [rule for rule in op.maps if rule]
    free = (is_free(rule) and not isinstance(rule, resample.Adjoint) for rule in rules)
    return any(free) or all(isinstance(rule, resample.Sliced) for rule in rules)


def resampled(build: Builder, op: Resample, x: Value) -> Value:
    rules: dict[int, Any] = {axis: rule for axis, rule in enumerate(op.maps) if rule}
    shape, every = op.infer(x.spec)[0].shape, rules.values()

    def of_axes(name: str, default: int) -> tuple[int, ...]:
        return tuple(getattr(rule, name, default) for rule in op.maps)

    if all(isinstance(rule, resample.Sliced) for rule in every):
        return build(Slice(of_axes("start", 0), of_axes("step", 1), shape), x)
    if not op.fill and all(getattr(rule, "mode", None) == "zeros" for rule in every):
        piece = Slice(of_axes("before", 0), (1,) * len(shape), x.spec.shape)
        return build(SliceGradient((piece,), shape), x)
    if all(counts := tuple(_repeats(rule) if rule else 1 for rule in op.maps)):
        return build(Repeat(counts), x)
    fixed = tuple(None if is_free(rule) else rule for rule in op.maps)
    x = build(replace(op, maps=fixed), x) if any(fixed) else x
    for axis, rule in rules.items():
        x = x if fixed[axis] else _Axis(build, x, axis, rule).resampled(op.fill)
    return x


def _repeats(rule: Any) -> int:
    """How often it repeats each cell, or 0 if it does something else."""
    count = rule.length // rule.size
    if is_free(count) or count * rule.size != rule.length:
        return 0
    # Float32 divides by a power of two without rounding.
    exact = isinstance(rule, resample.RoundedNearest) and count.bit_count() == 1
    nearest = exact or isinstance(rule, resample.Nearest)
    return count if nearest and rule.scale in (None, count) else 0


class _Axis:
    """Its terms mirror the `taps` of each kind of map."""

    def __init__(self, build: Builder, x: Value, axis: int, rule: Any) -> None:
        self._build, self._x, self._axis, self._rule = build, x, axis, rule
        self._formula = formula = Formula(build)
        self._cells = formula.positions(rule.length)
        self._size, self._length = formula.size(rule.size), formula.size(rule.length)

    def resampled(self, fill: float) -> Value:
        rule, cells, size = self._rule, self._cells, self._size
        match rule:
            case resample.Sliced():
                start, step = map(self._formula.size, (rule.start, rule.step))
                return self._taken(cells * step + start)
            case resample.Padded():
                return self._padded(cells - self._formula.size(rule.before), fill)
            case resample.Nearest(scale=None):
                return self._taken(cells * size // self._length)
            case resample.Nearest():
                return self._taken(cells.astype(FLOAT64) / rule.scale)
            case resample.RoundedNearest():
                ratio = size.astype(FLOAT32) / self._length.astype(FLOAT32)
                step = ex.constant(1 / rule.scale, FLOAT32) if rule.scale else ratio
                return self._taken((cells.astype(FLOAT32) + rule.centre) * step)
            case resample.Linear():
                places = ex.minimum(ex.maximum(self._places(), 0), size - 1)
                below = ex.floor(places)
                return self._mixed([(below, 1 - (places - below)), (below + 1, places - below)])
            case resample.Cubic():
                return self._mixed([self._cubic_tap(offset) for offset in range(-1, 3)])
            case resample.Shares() | resample.WindowSum():
                return self._multiplied()
        maps = tuple(rule if n == self._axis else None for n in range(len(self._x.spec.shape)))
        return self._build(Resample(maps, fill), self._x)

    def _padded(self, places: Term, fill: float) -> Value:
        mode, size = self._rule.mode, self._size
        if mode == "circular":
            return self._taken(places % size)
        if mode == "reflect":
            period = ex.maximum(2 * size - 2, 1)
            return self._taken(ex.minimum(places % period, period - places % period))
        if mode == "replicate":
            return self._taken(places)
        y, formula = self._taken(places), Formula(self._build)
        inside = formula.of(self._spread((places >= 0) & (places < size)))
        return formula.value(ex.where(inside, formula.of(y), ex.constant(fill, y.spec.dtype)))

    def _places(self) -> Term:
        cells, size, length = (x.astype(FLOAT64) for x in (self._cells, self._size, self._length))
        if self._rule.align_corners:
            return cells * (size - 1) / ex.maximum(length - 1, 1)
        return (cells + 0.5) / (self._rule.scale or length / size) - 0.5

    def _cubic_tap(self, offset: int) -> tuple[Term, Term]:
        sources = ex.floor(places := self._places()) + offset
        gap = abs(places - sources)
        if offset in (0, 1):
            return sources, (1.25 * gap - 2.25) * gap * gap + 1
        return sources, -0.75 * (gap - 1) * (gap - 2) * (gap - 2)

    def _taken(self, sources: Term) -> Value:
        """Beyond the ends, the end cells repeat."""
        within = ex.minimum(ex.maximum(sources.astype(INT64), 0), self._size - 1)
        axes = tuple(None if n == self._axis else n for n in range(len(self._x.spec.shape)))
        return self._build(Gather(axes, (self._axis,)), self._x, self._formula.value(within))

    def _spread(self, term: Term) -> Value:
        later = len(self._x.spec.shape) - self._axis - 1
        return self._build.reshaped(self._formula.value(term), (self._rule.length, *[1] * later))

    def _mixed(self, taps: list[tuple[Term, Term]]) -> Value:
        formula, terms = Formula(self._build), []
        for sources, weights in taps:
            weight = formula.of(self._spread(weights.astype(self._x.spec.dtype)))
            # Zero times infinity would be NaN.
            terms.append(ex.where(weight != 0, formula.of(self._taken(sources)) * weight, 0))
        return formula.value(reduce(Term.__add__, terms))

    def _multiplied(self) -> Value:
        """By a matrix, (size, length), since the number of taps follows the sizes too."""
        build, rule, x, cells = self._build, self._rule, self._x, self._cells
        sources = self._formula.positions(rule.size, 1)
        if isinstance(rule, resample.Shares):
            start = cells * self._size // self._length
            stop = -(-(cells + 1) * self._size // self._length)
            weights = 1.0 / (stop - start).astype(FLOAT64)
        else:
            start, stop, weights = (
                cells - rule.before,
                cells + rule.after + 1,
                ex.constant(1, FLOAT64),
            )
        matrix = ex.where((sources >= start) & (sources < stop), weights, 0).astype(x.spec.dtype)
        last = len(x.spec.shape) - 1
        y = build(MatMul(), build.moved(x, self._axis, last), self._formula.value(matrix))
        return build.moved(y, last, self._axis)
