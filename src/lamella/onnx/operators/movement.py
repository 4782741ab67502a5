"""The operators that make arrays from sizes, and those that move elements by a fixed rule."""

import itertools
import math
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import FLOAT32, FLOAT64, INT64
from lamella.core.errors import FormatError, ShapeError
from lamella.onnx.calls import Call, operator
from lamella.onnx.folding import FOLDS, split_points
from lamella.onnx.operation import check_axes, dtype_of
from lamella.onnx.values import Value, concat

operator("Constant")(lambda call: call.builder.constant(FOLDS["Constant"](call)))
operator("Size")(lambda call, x: call.builder.constant(x.size, INT64))
operator("Concat")(lambda call, *parts: concat(parts, call.get("axis")))


@operator("Shape")
def _shape(call: Call, x: Value) -> Value:
    return call.builder.constant(x.shape[call.get("start") : call.get("end")], INT64)


@operator("ConstantOfShape")
def _filled(call: Call, _: Value) -> Value:
    value = call.builder.constant(call.get("value", np.zeros((), FLOAT32)).reshape(()))
    return value.broadcast_to(checks.shape(call.integers(0, "shape")))


@operator("Range")
def _range(call: Call, first: Value, *_: Value) -> Value:
    start, limit, step = (
        call.number(n, name) for n, name in enumerate(("start", "limit", "delta"))
    )
    call.skip("stash_type")
    whole = first.dtype.kind != "f"
    count = -((start - limit) // step) if whole else math.ceil((limit - start) / step)
    y = call.builder.arange(max(count, 0)).astype(INT64 if whole else FLOAT64)
    y = y if step == 1 else y * step
    return (y + start if start else y).astype(first.dtype)


@operator("EyeLike")
def _eye(call: Call, x: Value) -> Value:
    rows, columns = (call.builder.arange(n, axis, 2) for axis, n in enumerate(x.shape))
    code = call.get("dtype")
    return columns.equals(rows + call.get("k", 0)).astype(dtype_of(code) if code else x.dtype)


@operator("Trilu")
def _triangle(call: Call, x: Value, k: Value | None = None) -> Value:
    rows, columns = (call.builder.arange(n, axis, 2) for axis, n in enumerate(x.shape[-2:]))
    diagonal = rows + k.reshape() if k else rows
    kept = columns >= diagonal if call.get("upper", 1) else columns <= diagonal
    return kept.where(x, call.builder.constant(0, x.dtype))


@operator("Reshape")
def _reshape(call: Call, x: Value, _: Value) -> Value:
    given, copies = call.integers(1, "shape"), not call.get("allowzero")
    shape = [x.shape[axis] if copies and not n else n for axis, n in enumerate(given)]
    if min(shape, default=0) < -1 or shape.count(-1) > 1 or (-1 in shape and 0 in shape):
        raise ShapeError(f"it cannot reshape {x.shape} to {tuple(given)}")
    return x.reshape(*(x.size // -math.prod(shape) if n == -1 else n for n in shape))


@operator("Flatten")
def _flatten(call: Call, x: Value) -> Value:
    return flattened(x, checks.integer("axis", call.get("axis", 1), -x.ndim, x.ndim))


def flattened(x: Value, axis: int) -> Value:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def _squeeze(call: Call, x: Value, *_: Any) -> Value:
    axes = call.axes(1, x.ndim) or [axis for axis, n in enumerate(x.shape) if n == 1]
    if any(x.shape[axis] != 1 for axis in axes):
        raise ShapeError(f"it drops the axes {axes} of {x.shape}, which are not all of size 1")
    return x.reshape(*(n for axis, n in enumerate(x.shape) if axis not in axes))


@operator("Unsqueeze")
def _unsqueeze(call: Call, x: Value, *_: Any) -> Value:
    ndim, old = x.ndim + call.weight(1, "axes").size, iter(x.shape)
    new = call.axes(1, ndim) or ()
    return x.reshape(*(1 if axis in new else next(old) for axis in range(ndim)))


@operator("Transpose")
def _transpose(call: Call, x: Value) -> Value:
    return x.transpose(*(call.axes(1, x.ndim, "perm") or range(x.ndim)[::-1]))


@operator("Expand")
def _expand(call: Call, x: Value, _: Value) -> Value:
    check_axes(len(shape := call.integers(1, "shape")))
    return x.broadcast_to(np.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile")
def _tile(call: Call, x: Value, _: Value) -> Value:
    counts = checks.shape(call.integers(1, "repeats"))
    if len(counts) != x.ndim:
        raise ShapeError(f"it has {len(counts)} repeats for shape {x.shape}")
    return x.each("repeat", (1, *counts) if x.stack else counts)


@operator("Slice")
def _slice(call: Call, x: Value, *_: Any) -> Value:
    starts, ends = call.integers(1, "starts"), call.integers(2, "ends")
    axes, steps = call.axes(3, x.ndim), call.integers(4, "steps", [1] * len(starts))
    for cut in zip(axes or range(len(starts)), starts, ends, steps, strict=True):
        x = x.sliced(*cut)
    return x


@operator("Split")
def _split(call: Call, x: Value, *_: Any) -> list[Value]:
    axis = call.axis(0, x.ndim)
    return [x.sliced(axis, *ends) for ends in itertools.pairwise(split_points(call, x.shape[axis]))]


@operator("DepthToSpace")
def _depth_to_space(call: Call, x: Value) -> Value:
    (batch, channels, rows, columns), n = x.shape, call.get("blocksize")
    if call.choice("mode", "DCR", "CRD") == "DCR":
        y = x.reshape(batch, n, n, channels // n**2, rows, columns).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(batch, channels // n**2, n, n, rows, columns).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(batch, channels // n**2, rows * n, columns * n)


@operator("SpaceToDepth")
def _space_to_depth(call: Call, x: Value) -> Value:
    (batch, channels, rows, columns), n = x.shape, call.get("blocksize")
    order = (0, 3, 5, 1) if call.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5)
    y = x.reshape(batch, channels, rows // n, n, columns // n, n).transpose(*order, 2, 4)
    return y.reshape(batch, channels * n**2, rows // n, columns // n)


@operator("Pad")
def _pad(call: Call, x: Value, *_: Any) -> Value:
    pads, axes = call.integers(1, "pads"), call.axes(3, x.ndim) or range(x.ndim)
    mode, fill = call.choice("mode", "constant", "reflect", "edge", "wrap"), call.input(2)
    if fill is None or not fill.size:
        fill = call.builder.constant(call.get("value", 0), x.dtype)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        sides, kept = (max(before, 0), max(after, 0)), (max(-before, 0), min(after, 0) or None)
        if mode == "constant":
            x = padded(x, axis, sides, fill).sliced(axis, *kept)
        else:
            x = _continued(x.sliced(axis, *kept), axis, sides, mode)
    return x


def padded(x: Value, axis: int, sides: tuple[int, int], fill: Value | float) -> Value:
    if not any(sides):
        return x
    if isinstance(fill, Value) and fill.varies:
        shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in sides)
        before, after = map(fill.reshape().broadcast_to, shapes)
        return concat([before, x, after], axis)
    number = x.builder.computed(fill).item() if isinstance(fill, Value) else fill
    return x.each("constant_pad_nd", [0, 0] * (x.ndim - 1 - axis) + [*sides], number)


def _continued(x: Value, axis: int, sides: tuple[int, int], mode: str) -> Value:
    if not any(sides):
        return x
    if not (extent := x.shape[axis]):
        raise FormatError("it cannot continue an empty axis")
    cells = x.builder.arange(extent + sum(sides)) - sides[0]
    if mode == "edge":
        return x.take(axis, cells.maximum(0).minimum(extent - 1))
    period = extent if mode == "wrap" else max(2 * extent - 2, 1)
    cells %= period
    return x.take(axis, cells if mode == "wrap" else cells.minimum(period - cells))


@operator("CenterCropPad")
def _centred(call: Call, x: Value, _: Value) -> Value:
    axes = call.axes(2, x.ndim) or range(x.ndim)
    for axis, wanted in zip(axes, call.integers(1, "shape"), strict=True):
        spare = x.shape[axis] - wanted
        if spare > 0:
            x = x.sliced(axis, spare // 2, spare // 2 + wanted)
        else:
            x = padded(x, axis, (-spare // 2, -spare - -spare // 2), 0)
    return x
