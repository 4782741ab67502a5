"""Constant folding: NumPy's meaning of the operators that compute shapes and constants."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError, ShapeError
from lamella.onnx.operation import Operation, check_axes, dtype_of
from lamella.primitives.expression import sigmoid

Fold = Callable[..., Any]
#: The numbers that folding may make, beside a multiple of those that the file stores.
_ALLOWANCE, _PER_STORED_NUMBER = 2**26, 8
_TOO_MANY = "it would compute far more constants than the file holds"
# They give views, whatever the size of their input.
_VIEWS = {
    "Expand",
    "Identity",
    "Shape",
    "Size",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


def _divide(op: Operation, a: Buffer, b: Buffer) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _of(function: Fold) -> Fold:
    return lambda op, *inputs: function(*inputs)


def _of_all(function: Fold) -> Fold:
    return lambda op, *inputs: functools.reduce(function, inputs)


def _clip(op: Operation, x: Buffer, *_: Any) -> Any:
    return np.clip(x, op.argument(1, "min"), op.argument(2, "max"))


def _hard_sigmoid(op: Operation, x: Buffer) -> Any:
    return np.clip(op.get("alpha", 0.2) * x + op.get("beta", 0.5), 0, 1)


ELEMENTWISE: dict[str, Fold] = {
    "Abs": _of(np.abs),
    "Add": _of(np.add),
    "And": _of(np.logical_and),
    "Ceil": _of(np.ceil),
    "Clip": _clip,
    "Div": _divide,
    "Elu": lambda op, x: np.where(x > 0, x, op.get("alpha", 1.0) * np.expm1(x)),
    "Equal": _of(np.equal),
    "Erf": lambda op, x: np.vectorize(math.erf, [x.dtype])(x),
    "Erfc": lambda op, x: np.vectorize(math.erfc, [x.dtype])(x),
    "Exp": _of(np.exp),
    "Expm1": _of(np.expm1),
    "Floor": _of(np.floor),
    "Greater": _of(np.greater),
    "GreaterOrEqual": _of(np.greater_equal),
    "HardSigmoid": _hard_sigmoid,
    "Less": _of(np.less),
    "LessOrEqual": _of(np.less_equal),
    "Log": _of(np.log),
    "Max": _of_all(np.maximum),
    "Min": _of_all(np.minimum),
    "Mod": lambda op, a, b: np.fmod(a, b) if op.get("fmod") else np.mod(a, b),
    "Mul": _of(np.multiply),
    "Neg": _of(np.negative),
    "Not": _of(np.logical_not),
    "Or": _of(np.logical_or),
    "Pow": lambda op, a, b: np.power(a.astype(np.float64), b).astype(a.dtype),
    "Reciprocal": lambda op, x: 1 / x,
    "Relu": lambda op, x: np.maximum(x, 0),
    "Sigmoid": _of(sigmoid),
    "Softplus": lambda op, x: np.logaddexp(x, 0),
    "Softsign": lambda op, x: x / (1 + abs(x)),
    "Sqrt": _of(np.sqrt),
    "Sub": _of(np.subtract),
    "Sum": _of_all(np.add),
    "Tanh": _of(np.tanh),
    "Where": _of(np.where),
}


def _constant(op: Operation) -> Any:
    for name, dtype in (("", None), ("_int", np.int64), ("_float", np.float32)):
        for key in (f"value{name}", f"value{name}s"):
            if (value := op.get(key)) is not None:
                return np.asarray(value, dtype)
    raise FormatError("it holds no dense numbers")


def _broadcast(values: Buffer, shape: Buffer) -> Buffer:
    check_axes(shape.size)
    return np.broadcast_to(values, np.broadcast_shapes(values.shape, tuple(shape.reshape(-1))))


def _reshape(op: Operation, x: Buffer, shape: Buffer) -> Buffer:
    copies = not op.get("allowzero")
    return x.reshape([x.shape[axis] if copies and not n else n for axis, n in enumerate(shape)])


def _slice(op: Operation, x: Buffer, *_: Any) -> Buffer:
    starts, ends = op.constant(1, "starts"), op.constant(2, "ends")
    axes, steps = op.axes(3, x.ndim), op.constant(4, "steps", [1] * len(starts))
    key = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps, strict=True):
        key[axis] = slice(*bounds)
    return x[tuple(key)]


def split_points(op: Operation, extent: int) -> list[int]:
    """Where each piece starts, and where the last one ends."""
    count = op.output_count
    op.choice("num_outputs", count)
    given, each = op.constant(1, "split"), -(-extent // count)
    if given is None:
        return [min(each * piece, extent) for piece in range(count + 1)]
    if given.shape != (count,) or given.sum() != extent or given.min() < 0:
        raise ShapeError(f"its pieces do not make up {extent} cells in {count} outputs")
    return [0, *np.cumsum(given).tolist()]


def _split(op: Operation, x: Buffer, *_: Any) -> Any:
    axis = op.axis(0, x.ndim)
    return np.split(x, split_points(op, x.shape[axis])[1:-1], axis)


def _gemm(op: Operation, a: Buffer, b: Buffer, c: Any = None) -> Any:
    result = (a.T if op.get("transA") else a) @ (b.T if op.get("transB") else b)
    return op.get("alpha", 1.0) * result + (0 if c is None else op.get("beta", 1.0) * c)


def _unsqueeze(op: Operation, x: Buffer, *_: Any) -> Buffer:
    return np.expand_dims(x, op.axes(1, x.ndim + op.weight(1, "axes").size) or ())


def _reduction(function: Fold) -> Fold:
    def reduce(op: Operation, x: Buffer, *_: Any) -> Any:
        axes = op.axes(1, x.ndim) or (() if op.get("noop_with_empty_axes") else None)
        return function(x, axes, keepdims=bool(op.get("keepdims", 1))).astype(x.dtype)

    return reduce


FOLDS: dict[str, Fold] = {
    **ELEMENTWISE,
    "Cast": lambda op, x: x.astype(dtype_of(op.get("to"))),
    "CastLike": lambda op, x, like: x.astype(like.dtype),
    "Concat": lambda op, *parts: np.concatenate(parts, op.get("axis")),
    "Constant": _constant,
    "ConstantOfShape": lambda op, shape: _broadcast(
        op.get("value", np.zeros((), np.float32)).reshape(()), shape
    ),
    "Expand": _of(_broadcast),
    "Gather": lambda op, x, indices: x[(slice(None),) * op.axis(0, x.ndim) + (indices,)],
    "Gemm": _gemm,
    "Identity": lambda op, x: x.view(),
    "MatMul": _of(np.matmul),
    "Range": lambda op, start, stop, step: np.arange(start, stop, step, dtype=start.dtype),
    "ReduceL2": _reduction(lambda x, *axes, **keep: np.sqrt(np.sum(x * x, *axes, **keep))),
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(np.mean),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Reshape": _reshape,
    "Shape": lambda op, x: np.array(x.shape[op.get("start") : op.get("end")], np.int64),
    "Size": lambda op, x: np.array(x.size, np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda op, x, *_: x.squeeze(op.axes(1, x.ndim)),
    "Tile": _of(np.tile),
    "Transpose": lambda op, x: x.transpose(op.get("perm")),
    "Unsqueeze": _unsqueeze,
}


class Budget:
    """Keeps the numbers that reading computes in proportion to those that the file stores."""

    def __init__(self, stored_numbers: float) -> None:
        self._left = _ALLOWANCE + _PER_STORED_NUMBER * stored_numbers

    def charge(self, numbers: float, refusal: str = _TOO_MANY) -> None:
        if not numbers <= self._left:
            raise FormatError(refusal)
        self._left -= max(int(numbers), 0)


def fold_constants(op: Operation, budget: Budget) -> list[Buffer]:
    """The outputs of an operation whose inputs are all arrays."""
    budget.charge(_cost(op))
    with np.errstate(all="ignore"):
        result = FOLDS[op.kind](op, *op.inputs)
    return [np.asarray(item) for item in (result if isinstance(result, list) else [result])]


def _cost(op: Operation) -> Any:
    kind, inputs = op.kind, [x for x in op.inputs if x is not None]
    sizes = [x.size for x in inputs]
    if kind in _VIEWS:
        return 0
    if kind in ELEMENTWISE:
        return math.prod(np.broadcast_shapes(*(x.shape for x in inputs))) * len(inputs)
    if kind == "Gather":
        return sizes[1] * sizes[0] / max(inputs[0].shape[op.axis(0, inputs[0].ndim)], 1)
    if kind == "Range":
        return (float(inputs[1]) - float(inputs[0])) / float(inputs[2])
    if kind == "Tile":
        check_axes(sizes[1])
        return sizes[0] * math.prod(max(float(n), 1) for n in inputs[1].flat)
    if kind in ("MatMul", "Gemm"):
        inner = inputs[0].shape[0 if op.get("transA") else -1]
        return sum(sizes) / 16 + sizes[0] * sizes[1] / max(inner, 1) ** 2
    return sum(sizes)
