"""Sums and products of data with data or with constants, broadcast as ONNX does."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.composing import merge_for
from lamella.formats.onnx.reader.folding import ELEMENTWISE
from lamella.formats.onnx.reader.movement import repeated
from lamella.formats.onnx.reader.net import Net, resized
from lamella.formats.onnx.reader.sizes import ONE, Varying, combined, fixed, shape_mismatch
from lamella.formats.onnx.reader.tensors import MIXES_SAMPLES, Tensor, parts_of, size_of
from lamella.formats.refusals import needs_fixed_lengths

MERGES: dict[str, type[nn.Layer]] = {
    "Add": nn.BroadcastAdd,
    "Sub": nn.Subtract,
    "Mul": nn.Multiply,
    "Div": nn.Divide,
    "Max": nn.Maximum,
    "Min": nn.Minimum,
}


class Scaled(NamedTuple):
    """A small value that was broadcast by multiplying it with a larger constant."""

    source: Tensor
    factor: Buffer


def broadcastable(x: Tensor, values: Buffer) -> Buffer:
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
        broadcastable(x, item) if item.size != 1 else item.reshape(()) for item in (weight, bias)
    ]
    layer = nn.Affine(*arrays, trainable=trainable and x.symbol in net.learned)
    return net.apply(net.shared(layer, stored, *arrays) if stored else layer, x)


def merged(net: Net, kind: str, x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.rank, y.rank)
    (x, y), places = net.aligned([x.of_rank(rank), y.of_rank(rank)])
    sizes = [y.sizes[axis] if x.sizes[axis] == ONE else x.sizes[axis] for axis in places]
    layer = merge_for(MERGES[kind], x.symbol, y.symbol)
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


def with_constant(net: Net, kind: str, x: Tensor, values: Buffer, first: bool) -> Tensor:
    """`first` says whether the constant is the first operand."""
    source = x = x.of_rank(max(x.rank, values.ndim))
    net.budget.charge(values.size)
    for axis in range(-values.ndim, 0):
        if values.shape[axis] != 1 and x.sizes[axis] == ONE:
            x = repeated(net, x, x.rank + axis, values.shape[axis], None not in x.symbol.shape)
    stored, values = [values], values.astype(np.float64)
    if kind == "Mul" and x is not source:
        result = affine(net, x, values)
        net.origins[result] = Scaled(source, values)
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
        return with_constant(net, kind, a, b, first=False)
    if isinstance(b, Tensor):
        return with_constant(net, kind, b, a, first=True)
    return ELEMENTWISE[kind](None, a, b)
