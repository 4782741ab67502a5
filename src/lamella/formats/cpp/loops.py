"""The calls that the library leaves to NumPy, as plain loops with the same meaning.

They are those in float64 or in an odd type, and the rare ones that have no kernel. Each printer
takes the op and then its inputs and outputs, whose extents and strides may be formulas.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from lamella.backends.printing import literal
from lamella.compiler.standalone.counting import Count
from lamella.core.op import Copy, Op
from lamella.formats.cpp import recurrent, windows
from lamella.formats.cpp.formulas import Formulas
from lamella.formats.cpp.nests import Nest, View, replaced
from lamella.primitives import expression as ex
from lamella.primitives.conv import Conv, ConvTranspose
from lamella.primitives.gather import Gather, Role, Scatter, ScatterMax
from lamella.primitives.map import Map, Reduction, as_map
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Concat, Slice, SliceGradient, Transpose
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.ranking import TopPositions
from lamella.primitives.recurrent import Recurrence
from lamella.primitives.reduce import ArgExtremum, Broadcast, Extremum, Sum
from lamella.primitives.resample import Resample
from lamella.primitives.scan import CumulativeSum
from lamella.primitives.softmax import LogSoftmax, Softmax
from lamella.primitives.transform import Mix, NormalProbability


def can_print(op: Op) -> bool:
    return isinstance(op, tuple(_PRINTERS))


def body(op: Op, operands: Sequence[Any], formulas: Formulas) -> list[str]:
    """An operand has a `spec` and `strides`, or is None."""
    nest = Nest(formulas)
    views = [x and View(nest, slot, x.spec, x.strides) for slot, x in enumerate(operands)]
    next(_PRINTERS[kind] for kind in type(op).__mro__ if kind in _PRINTERS)(nest, op, *views)
    return [*nest.lines, "return kOk;"]


def _map(nest: Nest, op: Op, *views: View) -> None:
    count = len(op.expression.operands) if isinstance(op, Map) else len(views) - 1
    inputs, outputs = views[:count], views[count:]
    whole = as_map(op, [x.spec for x in inputs])
    assert whole is not None
    types = whole.expression.operands
    results = [*zip(whole.expression.on(*ex.operands(types)), outputs, whole.closings, strict=True)]
    shape = _broadcast(whole.shape, *(x.shape for x in views))
    # The whole outputs come last, as they may replace an input.
    for term, y, closing in results:
        if closing:
            _reduce(nest, ex.Expression.of([term], types), closing, shape, inputs, y)
    if unreduced := {y: term for term, y, closing in results if not closing}:
        with nest.over(*shape) as at:
            expression = ex.Expression.of([*unreduced.values()], types)
            values = nest.evaluate(expression, *(x[at] for x in inputs))
            nest.add(*(f"{y[at]} = {value};" for y, value in zip(unreduced, values, strict=True)))


def _broadcast(*shapes: Sequence[Any]) -> list[Any]:
    rank = max(map(len, shapes))
    columns = zip(*([1] * (rank - len(shape)) + [*shape] for shape in shapes), strict=True)
    return [next((n for n in column if n != 1), 1) for column in columns]


def _reduce(
    nest: Nest,
    expression: ex.Expression,
    closing: Reduction,
    shape: Sequence[Any],
    inputs: Sequence[View],
    y: View,
) -> None:
    with nest.over(*y.shape) as kept:
        if closing.kind == "sum":
            total = nest.define(_accumulator(y), "0")
        else:
            total, first = nest.define(y.type, "0"), nest.define("bool", "true")
        with nest.over(*(shape[axis] for axis in closing.axes)) as inner:
            reduced = dict(zip(closing.axes, inner, strict=True))
            at = [reduced.get(axis, index) for axis, index in enumerate(kept)]
            (value,) = nest.evaluate(expression, *(x[at] for x in inputs))
            if closing.kind == "sum":
                nest.add(f"{total} += {value};")
            else:
                better = f"{closing.kind}imum({total}, {value})"
                nest.add(f"{total} = {first} ? {value} : {better};", f"{first} = false;")
        nest.add(f"{y[kept]} = {total};")


def _accumulator(y: View) -> str:
    return "double" if y.spec.dtype.kind == "f" else "Word"


def _count(nest: Nest, op: Count, y: View) -> None:
    with nest.over(*y.shape) as at:
        nest.add(f"{y[at]} = {nest.text(op.start)} + {at[0]};")


def _transpose(nest: Nest, op: Transpose, x: View, y: View) -> None:
    with nest.over(*y.shape) as at:
        nest.add(f"{y[at]} = {x[[at[op.axes.index(axis)] for axis in range(len(at))]]};")


def _slice(nest: Nest, op: Slice, x: View, y: View) -> None:
    with nest.over(*y.shape) as at:
        nest.add(f"{y[at]} = {x[_in_whole(nest, op, at)]};")


def _slice_gradient(nest: Nest, op: SliceGradient, *views: View) -> None:
    *parts, y = views
    with nest.over(*y.shape) as at:
        nest.add(f"{y[at]} = 0;")
    for piece, x in zip(op.pieces, parts, strict=True):
        with nest.over(*x.shape) as at:
            nest.add(f"{y[_in_whole(nest, piece, at)]} = {x[at]};")


def _in_whole(nest: Nest, piece: Slice, at: Sequence[str]) -> list[str]:
    lines = zip(piece.starts, piece.steps, at, strict=True)
    return [f"{nest.text(start)} + {nest.text(step)} * {i}" for start, step, i in lines]


def _concat(nest: Nest, op: Concat, *views: View) -> None:
    (*parts, y), start = views, "0"
    for x in parts:
        with nest.over(*x.shape) as at:
            nest.add(f"{y[replaced(at, op.axis, f'{start} + {at[op.axis]}')]} = {x[at]};")
        start = nest.define("[[maybe_unused]] Index", f"{start} + {nest.text(x.shape[op.axis])}")


def _picked(nest: Nest, op: Gather, x: View, indices: Sequence[View], at: Sequence[str]) -> str:
    """The element of x that this place among the picks stands for."""
    given, source = iter(indices), []
    for target, extent in zip(op.axes, x.shape, strict=True):
        if target is None:
            index = next(given)[[at[axis] for axis in op.along]]
            wraps = literal(op.role is Role.INDEX)
            source.append(nest.define("Index", f"position({index}, {nest.text(extent)}, {wraps})"))
            nest.add(f"if ({source[-1]} < 0) return kBadValue;")
        else:
            source.append(at[target])
    return x[source]


def _gather(nest: Nest, op: Gather, x: View, *others: View) -> None:
    *indices, y = others
    with nest.over(*y.shape) as at:
        source = _picked(nest, op, x, indices, at)
        nest.add(f"{y[at]} = {source};")


def _scatter(nest: Nest, op: Scatter, values: View, *others: View) -> None:
    *indices, y = others
    with nest.over(*y.shape) as at:
        nest.add(f"{y[at]} = 0;")
    # A maximum starts from one of its own values, since a place that gets none stays 0.
    for form in ("{1}", "maximum({0}, {1})") if isinstance(op, ScatterMax) else ("{0} + {1}",):
        with nest.over(*values.shape) as at:
            target = _picked(nest, op.gather, y, indices, at)
            nest.add(f"{target} = {form.format(target, values[at])};")


def _arg_extremum(nest: Nest, op: ArgExtremum, x: View, y: View) -> None:
    with nest.over(*y.shape) as at:
        best = nest.define("Index", "0")
        with nest.over(x.shape[op.axis]) as (i,):
            rival, held = (x[replaced(at, op.axis, index)] for index in (i, best))
            nest.add(f"if (beats({rival}, {held}, {literal(op.largest)})) {best} = {i};")
        nest.add(f"{y[at]} = {best};")


def _top_positions(nest: Nest, op: TopPositions, x: View, y: View) -> None:
    """Each is the best of those that rank behind the one before it."""
    with nest.over(*_lines(y, op.axis)) as at:

        def before(*pair: str) -> str:
            return f"ranks_before({', '.join(f'{x[replaced(at, op.axis, i)]}, {i}' for i in pair)})"

        last = nest.define("Index", "-1")
        with nest.over(y.shape[op.axis]) as (rank,):
            best = nest.define("Index", "-1")
            with nest.over(x.shape[op.axis]) as (i,):
                nest.add(f"if ({last} >= 0 && !{before(last, i)}) continue;")
                nest.add(f"if ({best} < 0 || {before(i, best)}) {best} = {i};")
            nest.add(f"{y[replaced(at, op.axis, rank)]} = {last} = {best};")


def _cumulative_sum(nest: Nest, op: CumulativeSum, x: View, y: View) -> None:
    length = x.shape[op.axis]
    with nest.over(*_lines(y, op.axis)) as line:
        total = nest.define(_accumulator(y), "0")
        with nest.over(length) as (i,):
            at = replaced(line, op.axis, f"{nest.text(length)} - 1 - {i}" if op.reverse else i)
            nest.add(f"{total} += {x[at]};", f"{y[at]} = {total};")


def _softmax(nest: Nest, op: Softmax | LogSoftmax, x: View, y: View) -> None:
    length = x.shape[op.axis]
    with nest.over(*_lines(y, op.axis)) as line:
        largest, total = nest.define("double", "-INFINITY"), nest.define("double", "0")
        with nest.over(length) as (i,):
            nest.add(f"{largest} = maximum<double>({largest}, {x[replaced(line, op.axis, i)]});")
        with nest.over(length) as (i,):
            nest.add(f"{total} += exp({x[replaced(line, op.axis, i)]} - {largest});")
        with nest.over(length) as (i,):
            at = replaced(line, op.axis, i)
            value = f"{x[at]} - {largest} - log({total})"
            nest.add(f"{y[at]} = {f'exp({value})' if isinstance(op, Softmax) else value};")


def _lines(y: View, axis: int) -> list[Any]:
    """The shape that has one element for each line along an axis."""
    return [1 if n == axis else extent for n, extent in enumerate(y.shape)]


def _matmul(nest: Nest, op: MatMul, a: View, b: View, y: View) -> None:
    stack = _broadcast(a.shape[:-2], b.shape[:-2]) if op.summed else []
    with nest.over(*y.shape) as at:
        total, (*own, row, column) = nest.define("double", "0"), at
        with nest.over(*stack, a.shape[-2 if op.transpose_a else -1]) as (*summed, i):
            first = a[*own, *summed, *((i, row) if op.transpose_a else (row, i))]
            second = b[*own, *summed, *((column, i) if op.transpose_b else (i, column))]
            nest.add(f"{total} += double({first}) * {second};")
        nest.add(f"{y[at]} = {total};")


def _resample(nest: Nest, op: Resample, x: View, y: View) -> None:
    tables = {}
    for axis, rule in enumerate(op.maps):
        if rule is not None:
            taps = rule.taps()
            firsts = np.searchsorted(taps.targets, np.arange(rule.length + 1))
            lists = ("Index", firsts), ("Index", taps.sources), ("double", taps.weights)
            tables[axis] = [nest.table(kind, [*map(literal, own.tolist())]) for kind, own in lists]
    with nest.over(*y.shape) as at:
        total, reached = nest.define(y.type, "0"), nest.define("bool", "false")
        source, factors = at, []
        with ExitStack() as loops:
            for axis, (starts, sources, weights) in tables.items():
                ends = f"{starts}[{at[axis]}]", f"{starts}[{at[axis]} + 1]"
                tap = loops.enter_context(nest.between(*ends))
                nest.add(f"static_cast<void>({sources});")  # An axis of one cell has no index.
                source = replaced(source, axis, f"{sources}[{tap}]")
                factors.append(f"{y.type}({weights}[{tap}])")
            nest.add(f"{total} += {' * '.join([x[source], *factors])};", f"{reached} = true;")
        nest.add(f"{y[at]} = {reached} ? {total} : {y.type}({literal(float(op.fill))});")


def _mix(nest: Nest, op: Mix, x: View, centre: View, matrix: View, y: View) -> None:
    with nest.over(*y.shape) as at:
        total = nest.define("double", "0")
        with nest.over(*centre.shape) as (i,):
            nest.add(f"{total} += {matrix[at[1], i]} * ({x[replaced(at, 1, i)]} - {centre[(i,)]});")
        nest.add(f"{y[at]} = {total};")


def _normal_probability(nest: Nest, op: NormalProbability, z: View, y: View) -> None:
    with nest.over(*y.shape) as at:
        nest.add(f"{y[at]} = std::erfc({z[at]} / {-math.sqrt(2)!r}) / 2;")


_PRINTERS: dict[type, Callable[..., None]] = {
    **dict.fromkeys((Map, Pointwise, Broadcast, Sum, Extremum, Copy), _map),
    Count: _count,
    Transpose: _transpose,
    Slice: _slice,
    SliceGradient: _slice_gradient,
    Concat: _concat,
    Gather: _gather,
    Scatter: _scatter,
    ArgExtremum: _arg_extremum,
    TopPositions: _top_positions,
    CumulativeSum: _cumulative_sum,
    Softmax: _softmax,
    LogSoftmax: _softmax,
    MatMul: _matmul,
    Resample: _resample,
    Mix: _mix,
    NormalProbability: _normal_probability,
    Conv: windows.conv,
    ConvTranspose: windows.conv_transpose,
    MaxPool: windows.max_pool,
    AvgPool: windows.avg_pool,
    Recurrence: recurrent.recurrence,
}
