"""The adapter for pointwise ops, broadcasts, casts and reductions: each is a case of `Map`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from lamella.backends.adapters import merged_axes, require
from lamella.backends.cpu.binding import adapted, adapts, routine
from lamella.backends.cpu.expressions import CODES, expression_settings, has_kernel
from lamella.core.backend import Kernel, Request, Routine
from lamella.core.dtypes import FLOAT32, INT64, Shape
from lamella.core.layout import Layout, channels_last, element_strides, row_major, same_order
from lamella.core.op import Op
from lamella.primitives import expression as ex
from lamella.primitives.map import Map, Reduction, as_map
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.reduce import Broadcast, Extremum, Sum

_CLOSINGS = {"sum": "add", "min": "minimum", "max": "maximum"}
_MOST_OPERANDS = 64
_SMALLEST_TILE = 48


@adapts(Map, Pointwise, Broadcast, Sum, Extremum)
def map_kernel(request: Request, op: Op) -> Kernel:
    inputs = request.inputs
    whole = as_map(op, inputs)
    assert whole is not None
    require(has_kernel(whole) and len(inputs) + len(request.outputs) <= _MOST_OPERANDS)
    shape = whole.whole_shape(*inputs)
    layout = _layout(request, shape)
    # One launch reduces one set of axes. The whole outputs come last, as they may replace an input.
    by_axes: dict[tuple[int, ...], list[int]] = {}
    for number, closing in enumerate(whole.closings):
        if closing:
            by_axes.setdefault(closing.axes, []).append(number)
    launches = list(by_axes.values()) or [[]]
    unreduced = tuple(number for number, closing in enumerate(whole.closings) if not closing)
    launches[-1][:0] = unreduced
    routines = [_routine(request, whole, shape, layout, tuple(outputs)) for outputs in launches]
    forms = {slot: request.as_it_lies(slot) for slot in range(len(inputs))}
    alike = tuple(slot for slot, x in enumerate(inputs) if x.shape == shape)
    kernel = adapted(request, routines, layout=layout, forms=forms, overwrites=alike)
    return replace(kernel, overwriters=unreduced)


def _layout(request: Request, shape: Shape) -> Layout:
    """That of most of the largest inputs, so that few are read across their rows."""
    plain, last = row_major(len(shape)), channels_last(len(shape))
    if request.target is not None:
        return request.target
    if all(own is None or own == row_major(len(own)) for own in request.layouts):
        return plain
    largest = max((x.size for x in request.inputs), default=0)
    votes = Counter(
        next((known for known in (plain, last) if same_order(x.shape, own, known)), own)
        for x, own in zip(request.inputs, request.layouts, strict=True)
        if own is not None and x.size == largest and len(x.shape) == len(shape)
    )
    # The next convolution will want its channels last again.
    return last if last != plain and last in votes else max(votes or [plain], key=votes.__getitem__)


def _along(shape: Shape, own: Shape, strides: Shape) -> Shape:
    """An operand's step along each axis of the whole shape."""
    steps = (0 if extent == 1 else step for extent, step in zip(own, strides, strict=True))
    return (0,) * (len(shape) - len(own)) + tuple(steps)


def _loops(shape: Shape, layout: Layout, strides: Sequence[Shape]) -> list[Shape]:
    """The extent of each loop and the operands' strides along it, the outermost first."""
    loops = merged_axes((shape[axis], *(own[axis] for own in strides)) for axis in layout)
    # A tile spans the last three loops, and must not be tiny.
    if len(loops) > 3 and math.prod(loop[0] for loop in loops[-3:]) < _SMALLEST_TILE:
        loops.append(loops.pop(loops.index(max(loops))))
    # The kernel transposes blocks of an operand that is dense along the last loop but one.
    for column in range(1, len(strides) + 1):
        if loops and loops[-1][column] > 1 and any(loop[column] == 1 for loop in loops):
            return [*sorted(loops[:-1], key=lambda loop: loop[column] == 1), loops[-1]]
    return loops


def _routine(
    request: Request, op: Map, shape: Shape, layout: Layout, outputs: tuple[int, ...]
) -> Routine:
    """The launch that makes these outputs, of which those with a reduction share its axes."""
    inputs, specs = request.inputs, [request.outputs[number] for number in outputs]
    strides = [_along(shape, x.shape, request.steps(slot)) for slot, x in enumerate(inputs)]
    strides += [_along(shape, y.shape, element_strides(y.shape, layout)) for y in specs]
    loops = _loops(shape, layout, strides)
    extents, *steps = zip(*loops, strict=True) if loops else [(1,)] * (1 + len(strides))
    # A reduced output stands still along the reduced axes, so they never merge with the others.
    closed = [own for n, own in zip(outputs, steps[len(inputs) :], strict=True) if op.closings[n]]
    settings = (
        *_computation(op.expression, op.closings, outputs),
        ("shape", extents),
        ("reduced", tuple(int(step == 0) for step in closed[0]) if closed else (0,) * len(extents)),
        ("strides", sum(steps, ())),
        ("uniform", tuple(slot for slot, own in enumerate(steps[: len(inputs)]) if not any(own))),
    )
    return Routine("map", settings, (*range(len(inputs)), *(len(inputs) + n for n in outputs)))


@lru_cache(maxsize=1024)
def _computation(
    expression: ex.Expression, closings: tuple[Reduction | None, ...], outputs: tuple[int, ...]
) -> tuple[tuple[str, tuple[float, ...]], ...]:
    """The settings that do not depend on the shapes."""
    terms = expression.on(*ex.operands(expression.operands))
    results, codes = [], []
    for number in outputs:
        term, closing = terms[number], closings[number]
        if closing and term.dtype != FLOAT32:
            term = term.astype(INT64)
        results.append(term)
        codes.append(CODES.index(_CLOSINGS[closing.kind]) if closing else 0)
    settings = expression_settings(ex.Expression.of(results, expression.operands))
    settings |= {"closings": codes, "item_bytes": [terms[n].dtype.itemsize for n in outputs]}
    return routine("map", settings).settings
