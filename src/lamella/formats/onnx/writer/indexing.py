"""Writers of the ops that pick by indices, or put values where indices say."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella.compiler.free_sizes.sizes import Extent
from lamella.core.dtypes import INT64
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.movement import Shape, reshaped
from lamella.formats.onnx.writer.nodes import Tensor
from lamella.primitives.gather import Gather, Role, ScatterAdd, ScatterMax


class _Rows(NamedTuple):
    """A `Gather` as one of whole rows, once the axes that it picks on have been moved first."""

    #: The axes of x that are picked on, and those of a row.
    picked: list[int]
    row: list[int]
    #: The result's axes: those along which the indices run, and then those of a row.
    order: list[int]
    #: For each picked axis its indices, which broadcast to `shape`.
    indices: list[Tensor]
    shape: list[Extent]


def _as_rows(
    graph: Graph, op: Gather, source: Shape, result: Shape, given: Sequence[Tensor]
) -> _Rows:
    shapes: list[Any] = [value.spec.shape for value in graph.call.reads[1:]]
    spread: list[Shape] = [op.spread(shape) for shape in shapes]
    row = {
        axis: target
        for axis, target in enumerate(op.axes)
        if target is not None and all(shape[target] == 1 for shape in spread)
    }
    outer = [axis for axis in range(op.ndim) if axis not in row.values()]
    picked, indices = [axis for axis in range(len(source)) if axis not in row], []
    waiting = zip(given, shapes, spread, strict=True)
    for axis in picked:
        if (target := op.axes[axis]) is None:
            index, old, new = next(waiting)
        else:
            index, old = graph.range(source[axis]), source[axis : axis + 1]
            new = tuple(source[axis] if n == target else 1 for n in range(op.ndim))
        indices.append(reshaped(index.astype(INT64), old, [new[n] for n in outer]))
    return _Rows(picked, [*row], [*outer, *row.values()], indices, [result[n] for n in outer])


def _gather(graph: Graph, op: Gather, x: Tensor, *given: Tensor) -> Tensor:
    rows = _as_rows(graph, op, graph.shape, graph.result_shape, given)
    if len(rows.picked) == 1:
        (axis,), count = rows.picked, len(rows.shape)
        order = [*rows.order[count:][:axis], *rows.order[:count], *rows.order[count:][axis:]]
        return x.op("Gather", rows.indices[0], axis=axis).transposed(np.argsort(order).tolist())
    key = [index.op("Expand", rows.shape).unsqueezed([-1]) for index in rows.indices]
    y = x.transposed(rows.picked + rows.row).op("GatherND", graph.op("Concat", *key, axis=-1))
    return y.transposed(np.argsort(rows.order).tolist())


def _scatter(graph: Graph, op: ScatterAdd | ScatterMax, values: Tensor, *given: Tensor) -> Tensor:
    """By ScatterElements, since onnxruntime's threads race where ScatterND meets a place twice."""
    rows = _as_rows(graph, op.gather, op.shape, graph.shape, given)
    extents, row = ([op.shape[axis] for axis in axes] for axes in (rows.picked, rows.row))
    places = None
    for index, extent in zip(rows.indices, extents, strict=True):
        index = (index < 0).where(index + extent, index) if op.gather.role is Role.INDEX else index
        places = index if places is None else places * extent + index
    assert places is not None
    count = math.prod(rows.shape)
    places = places.op("Expand", rows.shape).reshaped([count, *[1] * len(row)])
    places = places.op("Expand", [count, *row])
    values = values.transposed(rows.order).reshaped([count, *row])
    y = graph.full([math.prod(extents), *row], 0, values.dtype)
    if isinstance(op, ScatterMax):
        y = y.op("ScatterElements", places, values)
    y = y.op(
        "ScatterElements", places, values, reduction="max" if isinstance(op, ScatterMax) else "add"
    )
    return y.reshaped([*extents, *row]).transposed(np.argsort(rows.picked + rows.row).tolist())


WRITERS: Writers = {Gather: _gather, ScatterAdd: _scatter, ScatterMax: _scatter}
