"""Readers of the operators that work element by element, broadcasting as ONNX does."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.composing import SELU, is_selu, merge_for
from lamella.formats.onnx.reader.arrays import FLOATS
from lamella.formats.onnx.reader.movement import Broadcast, repeated
from lamella.formats.onnx.reader.net import Net, Readers, resized
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.sizes import ONE, Varying, combined, fixed, shape_mismatch
from lamella.formats.onnx.reader.tensors import MIXES_SAMPLES, Tensor, parts_of, size_of
from lamella.formats.refusals import UnsupportedError, needs_fixed_lengths
from lamella.onnx.folding import ELEMENTWISE

_MERGES: dict[str, type[nn.Layer]] = {
    "Add": nn.BroadcastAdd,
    "Sub": nn.Subtract,
    "Mul": nn.Multiply,
    "Div": nn.Divide,
    "Max": nn.Maximum,
    "Min": nn.Minimum,
}


class _Scaled(NamedTuple):
    """A small value that was broadcast by multiplying it with a larger constant."""

    source: Tensor
    factor: Buffer


def _broadcastable(x: Tensor, values: Buffer) -> Buffer:
    """A constant that broadcasts over x in ONNX, laid out to broadcast over a sample of ours."""
    values = values.reshape((1,) * (x.rank - values.ndim) + values.shape)
    extents = []
    for extent, group in zip(values.shape, x.axes, strict=True):
        if extent != 1 and fixed(size_of(group)) != extent:
            reason = f"a constant of shape {values.shape} does not fit a value {x.shape}"
            raise shape_mismatch(reason, size_of(group))
        extents += [part.size[0] if extent > 1 else 1 for part in group]
    parts, values = list(parts_of(x.axes)), values.reshape(extents)
    for position in [n for n, part in enumerate(parts) if part.is_batch]:
        if (values != values.take([0], position)).any():
            raise FormatError(MIXES_SAMPLES)
        values = values.take(0, position)
        del parts[position]
    values = values.transpose([parts.index(part) for part in parts_of(x.layout)])
    full, shape, found = [], [], iter(values.shape)
    for group in x.layout:
        lengths = [next(found) for _ in group]
        if math.prod(lengths) > 1:
            if fixed(size_of(group)) is None:
                raise needs_fixed_lengths("a constant varies along a free length")
            lengths = [part.size[0] for part in group]
        full += lengths
        shape.append(math.prod(lengths))
    return np.broadcast_to(values, full).reshape(shape)


def affine(
    net: Net,
    x: Tensor,
    weight: Any = 1.0,
    bias: Any = 0.0,
    stored: Sequence[Any] = (),
    trainable: bool = True,
) -> Tensor:
    """x * weight + bias, for constants that broadcast over x. Uses of one `stored` share them."""
    weight, bias = np.asarray(weight), np.asarray(bias)
    if weight.size == bias.size == 1:
        return net.apply(nn.Rescale(float(weight.item()), offset=float(bias.item())), x)
    net.budget.charge(weight.size + bias.size)
    arrays = [
        _broadcastable(x, item) if item.size != 1 else item.reshape(()) for item in (weight, bias)
    ]
    layer = nn.Affine(*arrays, trainable=trainable and x.symbol in net.learned)
    return net.apply(net.shared(layer, stored, *arrays) if stored else layer, x)


def merged(net: Net, kind: str, x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.rank, y.rank)
    (x, y), places = net.aligned([x.of_rank(rank), y.of_rank(rank)])
    sizes = [y.sizes[axis] if x.sizes[axis] == ONE else x.sizes[axis] for axis in places]
    layer = merge_for(_MERGES[kind], x.symbol, y.symbol)
    return resized(net.apply(layer, x, y), places, sizes)


def compact(net: Net, value: Any, x: Tensor) -> Buffer:
    """A constant without the copies that a broadcast gave it, or that follow a free size."""
    arrays = value.arrays if isinstance(value, Varying) else [value]
    results = []
    for trial, array in enumerate(arrays):
        for axis in range(-min(array.ndim, x.rank), 0):
            free = len({other.shape[axis] for other in arrays}) > 1
            if (free or not array.strides[axis]) and x.sizes[axis][trial] == array.shape[axis]:
                first = array.swapaxes(0, axis)[:1].swapaxes(0, axis)
                net.budget.charge(array.size if array.strides[axis] else 0)
                array = first if not array.strides[axis] or (array == first).all() else array
        net.budget.charge(array.size if len(arrays) > 1 else 0)
        results.append(array)
    if isinstance(result := combined(results), Varying):
        raise needs_fixed_lengths("it computes with the value of a free size")
    return result


def _with_constant(net: Net, kind: str, x: Tensor, values: Buffer, first: bool) -> Tensor:
    """`first` says whether the constant is the first operand."""
    source = x = x.of_rank(max(x.rank, values.ndim))
    net.budget.charge(values.size)
    for axis in range(-values.ndim, 0):
        if values.shape[axis] != 1 and x.sizes[axis] == ONE:
            x = repeated(net, x, x.rank + axis, values.shape[axis], None not in x.symbol.shape)
    stored, values = [values], values.astype(np.float64)
    if kind == "Mul" and x is not source:
        result = affine(net, x, values)
        net.origins[result] = _Scaled(source, values)
        return result
    if kind in ("Max", "Min"):
        if values.size != 1:
            return merged(net, kind, x, affine(net, net.apply(nn.Clip(0, 0), x), bias=values))
        return net.apply(nn.Clip(**{"low" if kind == "Max" else "high": values.item()}), x)
    if kind == "Div" and first:
        return affine(net, net.apply(nn.Power(-1), x), values)
    if kind == "Mul":
        return affine(net, x, values, stored=stored)
    if kind == "Div":  # A divisor is a count or a deviation, and no weight.
        with np.errstate(all="ignore"):
            return affine(net, x, 1 / values, trainable=False)
    if kind == "Sub":
        return affine(net, x, -1.0, values) if first else affine(net, x, bias=-values)
    return affine(net, x, bias=values, stored=stored)


def combined_with(net: Net, kind: str, a: Any, b: Any) -> Any:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return merged(net, kind, a, b)
    if isinstance(a, Tensor):
        return _with_constant(net, kind, a, b, first=False)
    if isinstance(b, Tensor):
        return _with_constant(net, kind, b, a, first=True)
    return ELEMENTWISE[kind](None, a, b)


def _chain(kind: str) -> Callable[..., Any]:
    return lambda net, op, *inputs: functools.reduce(
        functools.partial(combined_with, net, kind), inputs
    )


def _layer(make: Callable[[Operation], nn.Layer]) -> Callable[..., Tensor]:
    """It acts on the first of the operands that it is given, or else of the node's own."""
    return lambda net, op, *operands: net.apply(make(op), (operands or op.inputs)[0])


def _number(op: Operation, position: int, name: str) -> Any:
    value = op.constant(position, name)
    if value is not None and value.size != 1:
        raise FormatError(f"its {name} must be a single number, got shape {value.shape}")
    return None if value is None else float(value.item())


def _clip(op: Operation) -> nn.Layer:
    low, high = _number(op, 1, "min"), _number(op, 2, "max")
    if low is not None and high is not None:
        low = min(low, high)
    return nn.Clip(None if low == -math.inf else low, None if high == math.inf else high)


_COMPOSED: dict[str, Callable[..., Any]] = {
    **{kind: _chain(kind) for kind in _MERGES},
    "Sum": _chain("Add"),
    "Abs": _layer(lambda op: nn.Abs()),
    "Clip": _layer(_clip),
    "Elu": _layer(lambda op: nn.ELU(op.get("alpha", 1.0))),
    "Exp": _layer(lambda op: nn.Exp()),
    "Expm1": lambda net, op, x: affine(net, net.apply(nn.Exp(), x), bias=-1.0),
    "HardSigmoid": _layer(lambda op: nn.HardSigmoid(op.get("alpha", 0.2), op.get("beta", 0.5))),
    "Log": _layer(lambda op: nn.Log()),
    "Neg": _layer(lambda op: nn.Rescale(-1)),
    "Pow": _layer(lambda op: nn.Power(_number(op, 1, "exponent"))),
    "Reciprocal": _layer(lambda op: nn.Power(-1)),
    "Relu": _layer(lambda op: nn.ReLU()),
    "Sigmoid": _layer(lambda op: nn.Sigmoid()),
    "Softplus": _layer(lambda op: nn.Softplus()),
    "Softsign": _layer(lambda op: nn.SoftSign()),
    "Sqrt": _layer(lambda op: nn.Sqrt()),
    "Tanh": _layer(lambda op: nn.Tanh()),
}
#: Operators that have no layer, but that exporters use inside an activation.
_ONLY_INSIDE = ("Erf", "Erfc", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Where")


def _unbroadcast(net: Net, inputs: Sequence[Any]) -> list[Any]:
    """Drops an Expand where another operand makes the node broadcast anyway."""
    results = list(inputs)
    for position, x in enumerate(inputs):
        origin = net.origins.get(x) if isinstance(x, Tensor) else None
        others = [y for y in results if isinstance(y, Tensor) and y is not x]
        if isinstance(origin, Broadcast) and any(y.sizes == x.sizes for y in others):
            results[position] = origin.source
    return results


def _where(net: Net, op: Operation) -> Tensor:
    """A constant mask, which fills some cells of the data with a constant."""
    mask, *choices = op.inputs
    constants = [item for item in choices if isinstance(item, np.ndarray)]
    if not isinstance(mask, np.ndarray) or not constants:
        return _elementwise(net, op)
    x, kept = (choices[0], mask) if isinstance(choices[0], Tensor) else (choices[1], ~mask)
    if x.is_integer or constants[0].size != 1 or not np.isfinite(constants[0]).all():
        raise UnsupportedError("a mask can only fill floats, and with one finite number")
    x = x.of_rank(max(x.rank, mask.ndim, constants[0].ndim))
    weight = _broadcastable(x, kept).astype(np.float64)
    return net.apply(nn.Affine(weight, (1 - weight) * constants[0].item(), trainable=False), x)


def _elementwise(net: Net, op: Operation) -> Tensor:
    inputs = _unbroadcast(net, op.inputs)
    for position, x in enumerate(inputs if op.kind == "Mul" else ()):
        origin = net.origins.get(x) if isinstance(x, Tensor) else None
        if isinstance(origin, _Scaled) and isinstance(inputs[1 - position], Tensor):
            # Keras scales a norm's inverse deviation; the norm shows if the scale comes last.
            product = _composed(net, op, [inputs[1 - position], origin.source])
            return _with_constant(net, "Mul", product, origin.factor, first=False)
    return _composed(net, op, inputs)


def _composed(net: Net, op: Operation, inputs: Sequence[Any]) -> Tensor:
    """Composes the node of layers, unless it completes one that was taken apart."""
    found = [x for x in inputs if isinstance(x, Tensor)]
    rank = max(x.rank for x in found)
    aligned, _ = net.aligned([x.of_rank(rank) for x in found])
    x, waiting = max(aligned, key=lambda x: len(parts_of(x.axes))), iter(aligned)
    inputs = [
        next(waiting) if isinstance(y, Tensor) else y if y is None else compact(net, y, x)
        for y in inputs
    ]
    if op.kind in _ONLY_INSIDE:
        result = net.unresolved(op, "it is read only as a part of a known activation", x)
        result = replace(result, is_integer=op.kind not in ("Erf", "Erfc", "Where"))
    elif any(y.is_integer for y in aligned):
        op.skip("min", "max")
        result = net.unresolved(op, "arithmetic on integer data is not supported", x)
    else:
        result = _COMPOSED[op.kind](net, op, *inputs)
    if any(result.symbol is y.symbol for y in aligned):
        return result
    net.prober.note(op, inputs, result.symbol)
    if not result.is_integer and (known := net.prober.recognised(result.symbol)):
        net.prober.adopt(symbol := net.add(*known), result.symbol)
        return replace(result, symbol=symbol)
    return result


def _cast(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    code = op.get("to")
    op.skip("saturate", "round_mode")
    if code not in {*FLOATS, TensorProto.INT32, TensorProto.INT64}:
        raise UnsupportedError("data can be cast only to floats, and to integers for a lookup")
    if code in FLOATS or x.is_integer:
        return replace(x, is_integer=code not in FLOATS)
    result = net.unresolved(op, "data can be cast to integers only for a lookup", x)
    net.prober.note(op, [x], result.symbol)
    return replace(result, is_integer=True)


def _cast_like(net: Net, op: Operation) -> Any:
    x, like = op.inputs
    op.skip("saturate", "round_mode")
    if like.is_integer if isinstance(like, Tensor) else like.dtype.kind != "f":
        raise UnsupportedError("data can be cast only to floats")
    return replace(x, is_integer=False) if isinstance(x, Tensor) else x.astype(net.dtype)


def _selu(net: Net, op: Operation) -> Tensor:
    x, alpha, gain = op.inputs[0], op.get("alpha", SELU[0]), op.get("gamma", SELU[1])
    if is_selu(alpha, gain):
        return net.apply(nn.SELU(), x)
    return affine(net, net.apply(nn.ELU(alpha), x), gain)


def _celu(net: Net, op: Operation) -> Tensor:
    alpha = op.get("alpha", 1.0)
    if alpha <= 0:
        raise UnsupportedError("its alpha must be positive")
    return affine(net, net.apply(nn.ELU(), affine(net, op.inputs[0], 1 / alpha)), alpha)


def _prelu(net: Net, op: Operation) -> Tensor:
    x = op.inputs[0]
    slopes = _broadcastable(x, op.weight(1, "slope"))
    axes = [axis for axis, extent in enumerate(slopes.shape, 1) if extent > 1]
    layer = net.shared(nn.PReLU(axis=axes), op.inputs[1:], slopes)
    return net.apply(layer, x, weight=slopes.squeeze())


def _dropout(net: Net, op: Operation) -> Any:
    ratio = _number(op, 1, "ratio")
    op.skip("seed")
    if _number(op, 2, "training_mode") and ratio != 0:
        raise UnsupportedError("it drops values in inference too; export in evaluation mode")
    return net.apply(nn.Dropout(0.5 if ratio is None else float(f"{ratio:.7g}")), op.inputs[0])


def _mean(net: Net, op: Operation) -> Tensor:
    return affine(net, _chain("Add")(net, op, *op.inputs), 1 / len(op.inputs))


def _swish(op: Operation) -> nn.Layer:
    op.choice("alpha", 1.0)
    return nn.SiLU()


READERS: Readers = {
    **dict.fromkeys([*_COMPOSED, *_ONLY_INSIDE], _elementwise),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Celu": _celu,
    "Dropout": _dropout,
    "Gelu": _layer(lambda op: nn.GELU(op.choice("approximate", "none", "tanh") == "tanh")),
    "HardSwish": _layer(lambda op: nn.HardSwish()),
    "Identity": lambda net, op: op.inputs[0],
    "LeakyRelu": _layer(lambda op: nn.LeakyReLU(op.get("alpha", 0.01))),
    "Mean": _mean,
    "Mish": _layer(lambda op: nn.Mish()),
    "PRelu": _prelu,
    "Selu": _selu,
    "Swish": _layer(_swish),
    "Where": _where,
}
