"""Reductions, running sums and the softmax."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import FLOAT64
from lamella.onnx.calls import Call, operator
from lamella.onnx.operators.movement import flattened, padded
from lamella.onnx.operators.pointwise import divided
from lamella.onnx.values import Value

Axes = Sequence[int]


def extreme(largest: bool, x: Value, axes: Axes) -> Value:
    """Like the other reductions here, it keeps the axes."""
    if any(not x.shape[axis] for axis in axes):
        ends: Any = (-math.inf, math.inf) if x.dtype.kind == "f" else (False, True)
        ends = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype.kind in "iu" else ends
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
        return x.builder.constant(ends[not largest], x.dtype).broadcast_to(shape)
    return x.along("amax.default" if largest else "amin.default", axes, True) if axes else x


def _mean(call: Call, x: Value, axes: Axes) -> Value:
    if x.dtype.kind == "f":
        return x.mean(axes, True)
    return divided(call, x.sum(axes, True), math.prod(x.shape[axis] for axis in axes))


def _real(x: Value) -> Value:
    return x if x.dtype.kind == "f" else x.astype(FLOAT64)


def _of_terms(op: str, x: Value, axes: Axes, *settings: Any) -> Value:
    return x.along(op, axes, True, *settings) if axes else x


_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "ReduceSum": lambda x, axes: x.sum(axes, True),
    "ReduceMax": partial(extreme, True),
    "ReduceMin": partial(extreme, False),
    "ReduceProd": lambda x, axes: _of_terms("prod.dim_int", x, axes, None),
    "ReduceL1": lambda x, axes: x.each("abs").sum(axes, True),
    "ReduceL2": lambda x, axes: norm(_real(x), axes, 2),
    "ReduceSumSquare": lambda x, axes: (x * x).sum(axes, True),
    "ReduceLogSum": lambda x, axes: _real(x).sum(axes, True).each("log"),
    "ReduceLogSumExp": lambda x, axes: _of_terms("logsumexp.default", _real(x), axes),
}


def norm(x: Value, axes: Axes, degree: float) -> Value:
    """Its slope at zero is zero."""
    if not axes:
        return x.each("abs")
    return x.each("linalg_vector_norm", degree, [*map(x.place, axes)], True)


@operator("ReduceMean", *_REDUCTIONS)
def _reduce(call: Call, x: Value, *_: Any) -> Value:
    skips = call.get("noop_with_empty_axes")
    axes = call.axes(1, x.ndim) or (() if skips else tuple(range(x.ndim)))
    y = _REDUCTIONS.get(call.kind, partial(_mean, call))(x, axes).astype(x.dtype)
    keeps = call.get("keepdims", 1)
    return y.reshape(*(n for axis, n in enumerate(y.shape) if keeps or axis not in axes))


operator("GlobalAveragePool")(lambda call, x: x.mean(range(2, x.ndim), True))
operator("GlobalMaxPool")(lambda call, x: extreme(True, x, range(2, x.ndim)))
operator("GlobalLpPool")(lambda call, x: norm(x, range(2, x.ndim), call.get("p", 2)))


@operator("CumSum", "CumProd")
def _running(call: Call, x: Value, _: Value) -> Value:
    axis, step = checks.axis(call.number(1, "axis"), x.ndim), -1 if call.get("reverse") else 1
    x = x.sliced(axis, None, None, step)
    if call.get("exclusive"):
        x = padded(x, axis, (1, 0), int(call.kind == "CumProd")).sliced(axis, 0, -1)
    y: Value = x.along(f"{call.kind.lower()}.default", axis, x.dtype.name)
    return y.sliced(axis, None, None, step)


@operator("Softmax", "LogSoftmax", "Hardmax")
def _softmax(call: Call, x: Value) -> Value:
    axis = call.axis(-1 if call.opset >= 13 else 1, x.ndim)
    # Before version 13, all axes from this one on counted as one.
    lines, axis = (x, axis) if call.opset >= 13 or axis == x.ndim - 1 else (flattened(x, axis), 1)
    if call.kind == "Hardmax":
        places = call.builder.arange(lines.shape[axis], axis, lines.ndim)
        y = lines.along("argmax.default", axis, True).equals(places).astype(x.dtype)
    else:
        y = lines.along("softmax.int" if call.kind == "Softmax" else "log_softmax.int", axis, None)
    return y.reshape(*x.shape)  # type: ignore[no-any-return]
