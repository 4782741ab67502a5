"""The operators that pick, rank and scatter by indices, which may be computed."""

import math
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import INT64
from lamella.core.errors import ShapeError
from lamella.onnx.calls import Call, operator
from lamella.onnx.values import Value, stacked_alike

_SCATTERS = {"none": "put", "add": "sum", "max": "amax", "min": "amin"}


def _from_the_front(indices: Value, extent: int) -> Value:
    indices = indices.astype(INT64)
    return (indices < 0).where(indices + extent, indices)


@operator("Gather")
def _gather(call: Call, x: Value, indices: Value) -> Value:
    axis = call.axis(0, x.ndim)
    if indices.size == 1 and not indices.varies:
        y = x.at(axis, call.number(1, "indices"))
        return y.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return x.take(axis, indices)


@operator("GatherElements")
def _gather_elements(call: Call, x: Value, indices: Value) -> Value:
    return along_axis(x, indices, call.axis(0, x.ndim))


def along_axis(x: Value, indices: Value, axis: int) -> Value:
    x, places = stacked_alike([x, _from_the_front(indices, x.shape[axis])])
    y: Value = x.along("gather.default", axis, places, False)
    return y


@operator("GatherND")
def _gather_nd(call: Call, x: Value, indices: Value) -> Value:
    shared = checks.integer("batch_dims", call.get("batch_dims", 0), 0, indices.ndim - 1)
    depth = checks.integer("the length of an index", indices.shape[-1], 1, x.ndim - shared)
    own = [call.builder.arange(x.shape[axis], axis, indices.ndim - 1) for axis in range(shared)]
    return x.take(0, *own, *(indices.at(-1, n) for n in range(depth)))


def _scattered(call: Call, x: Value, axis: int, places: Value, updates: Value) -> Value:
    how = _SCATTERS[call.choice("reduction", *_SCATTERS)]
    call.builder.budget.charge(places.shape[axis] + x.shape[axis])
    x, places, updates = stacked_alike([x, places, updates])
    y: Value = x.along("scatter_reduce.two", axis, places, updates, how, True)
    return y


@operator("Scatter", "ScatterElements")
def _scatter_elements(call: Call, x: Value, indices: Value, updates: Value) -> Value:
    axis = call.axis(0, x.ndim)
    return _scattered(call, x, axis, _from_the_front(indices, x.shape[axis]), updates)


@operator("ScatterND")
def _scatter_nd(call: Call, x: Value, indices: Value, updates: Value) -> Value:
    depth = checks.integer("the length of an index", indices.shape[-1], 1, x.ndim)
    count, width = math.prod(indices.shape[:-1]), math.prod(x.shape[depth:])
    # The numbers of the rows are looked up, and not computed, so that each index is checked.
    numbers = call.builder.arange(math.prod(x.shape[:depth])).reshape(*x.shape[:depth])
    rows = numbers.take(0, *(indices.at(-1, n) for n in range(depth))).reshape(count, 1)
    places, values = rows.broadcast_to((count, width)), updates.reshape(count, width)
    return _scattered(call, x.reshape(numbers.size, width), 0, places, values).reshape(*x.shape)


@operator("TopK")
def _top_k(call: Call, x: Value, *_: Any) -> list[Value]:
    k, axis = call.number(1, "k"), x.place(call.axis(-1, x.ndim))
    call.skip("sorted")
    results: list[Value] = call.builder.call(
        "topk.default", x, k, axis, bool(call.get("largest", 1)), results=2
    )
    call.builder.count_work(results[0], x.shape[call.axis(-1, x.ndim)])
    return results


@operator("ArgMax", "ArgMin")
def _position(call: Call, x: Value) -> Value:
    axis, keep = call.axis(0, x.ndim), bool(call.get("keepdims", 1))
    op, last = f"{call.kind.lower()}.default", call.get("select_last_index")
    found: Value = (x.sliced(axis, None, None, -1) if last else x).along(op, axis, keep)
    return x.shape[axis] - 1 - found if last else found


@operator("NonZero")
def _non_zero(call: Call, x: Value) -> Value:
    values = np.atleast_1d(call.weight(0, "input"))
    call.builder.budget.charge(values.size * values.ndim)
    return call.builder.constant(np.nonzero(values)[: x.ndim], INT64)


@operator("OneHot")
def _one_hot(call: Call, indices: Value, _: Value, values: Value) -> Value:
    axis, depth = call.axis(-1, indices.ndim + 1), int(call.number(1, "depth"))
    classes = call.builder.arange(depth, axis, indices.ndim + 1)
    hot = _from_the_front(indices, depth).unsqueeze(axis).equals(classes)
    return hot.where(values.at(0, 1), values.at(0, 0))


@operator("ReverseSequence")
def _reverse_sequence(call: Call, x: Value, lengths: Value) -> Value:
    time, batch = call.choice("time_axis", 0, 1), call.choice("batch_axis", 1, 0)
    if time == batch or lengths.shape != (x.shape[batch],):
        raise ShapeError(f"lengths of shape {lengths.shape} do not fit shape {x.shape}")
    steps, ends = call.builder.arange(x.shape[time], time, 2), lengths.unsqueeze(time)
    cells = {
        time: (steps < ends).where(ends - 1 - steps, steps),
        batch: call.builder.arange(x.shape[batch], batch, 2),
    }
    return x.take(0, cells[0], cells[1])
