"""Readers of matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.onnx.reader.elementwise import combined_with, merged
from lamella.formats.onnx.reader.net import Net, Readers
from lamella.formats.onnx.reader.norms import reduced
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.sizes import shape_mismatch
from lamella.formats.onnx.reader.tensors import (
    MIXES_SAMPLES,
    Tensor,
    group_of,
    has_batch,
    parts_of,
    size_of,
    without_batch,
)


def dense(net: Net, x: Tensor, stored: Sequence[Any], weight: Buffer, bias: Any = None) -> Tensor:
    """x @ weight.T + bias, along its last axis. `stored` is what the two were made from."""
    features = x.sample_axis(-1)
    if x.shape[-1] != weight.shape[1]:
        reason = f"its weights want {weight.shape[1]} features, got shape {x.shape}"
        raise shape_mismatch(reason, x.sizes[-1])
    # The weights follow the data, so a channels-last flatten moves nothing.
    ours = tuple(part for part in parts_of(x.layout) if part in features)
    order = [0, *(1 + features.index(part) for part in ours)]
    columns = weight.reshape(len(weight), *(part.size[0] for part in features)).transpose(order)
    steps = [tuple(part for part in group if part not in ours) for group in x.layout]
    x = net.laid_out(x.viewed([*x.axes[:-1], ours]), [ours, *(group for group in steps if group)])
    space = (1,) * (len(x.layout) - 1)
    layer: nn.Layer = nn.Conv(len(weight), space or 1, bias=bias is not None)
    if not space or x.symbol.kind:
        layer, space = nn.Dense(len(weight), bias=bias is not None), ()
    layer = net.shared(layer, stored, bias, weight.strides, columns.shape, *order, len(x.layout))
    values = columns.reshape(*weight.shape, *space)
    y = net.apply_resizing(layer, x, {x.rank - 1: 1}, weight=values, bias=bias)
    return net.tied(y, stored[0])


def _swapped(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return np.swapaxes(x, -1, -2)


def _matrix_product(net: Net, a: Tensor, b: Tensor) -> Tensor:
    rank = max(a.rank, b.rank)
    a, b = a.of_rank(rank), b.of_rank(rank)
    stacks = list(zip(a.axes[:-2], b.axes[:-2], strict=True))
    for pair in stacks:
        # The Symbols have the batch first, so the parts around it must pair up as they do in ONNX.
        first, second = ([(part.size, part.is_batch) for part in group] for group in pair)
        if first != second and any(map(has_batch, pair)):
            raise FormatError(MIXES_SAMPLES)
        if all(pair) and size_of(pair[0]) != size_of(pair[1]):
            raise shape_mismatch(f"it cannot multiply {a.shape} by {b.shape}", *map(size_of, pair))
    if a.sizes[-1] != b.sizes[-2]:
        raise shape_mismatch(f"it cannot multiply {a.shape} by {b.shape}", a.sizes[-1], b.sizes[-2])
    kept = [n for n, pair in enumerate(stacks) if any(map(without_batch, pair))]
    a, b = (
        net.laid_out(x, [*(without_batch(x.axes[n]) for n in kept), *x.axes[-2:]]) for x in (a, b)
    )
    # Both factors may be one value, whose parts cannot stand for two axes.
    stack = (left or group_of(size_of(right)) for left, right in stacks)
    axes = (*stack, a.axes[-2], group_of(b.sizes[-1]))
    layout = (*(without_batch(axes[n]) for n in kept), *axes[-2:])
    return Tensor(net.add(nn.MatMul(), a.symbol, b.symbol), layout, axes)


def _product(net: Net, op: Operation, a: Any, b: Any, gain: float = 1, bias: Any = None) -> Tensor:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if min(a.rank, b.rank) < 2:
            raise FormatError("a product of two computed values needs two matrices")
        if all((*a.axes[-2:], b.axes[-1])):
            return _matrix_product(net, a, b)
        left = a.viewed([*a.axes, ()])  # A vector's terms take no more room than the matrix.
        terms = merged(net, "Mul", left, b.viewed([*b.axes[:-2], (), *b.axes[-2:]]))
        return reduced(net, terms, "sum", [terms.rank - 2], keepdims=False)
    x, weight = (a, b) if isinstance(a, Tensor) else (b, a)
    stored = op.weight(int(x is a), "weight")
    if weight.ndim not in (1, 2):
        raise FormatError(f"its weights must be a matrix or a vector, got shape {weight.shape}")
    matrix = np.atleast_2d(weight.T if x is a else weight)
    turned = x is b and x.rank > 1
    if gain != 1:
        stored = matrix = matrix * gain
    arrays = stored, None if bias is None else op.input(2)
    y = dense(net, _swapped(x) if turned else x, arrays, matrix, bias)
    return y.viewed(y.axes[:-1]) if weight.ndim == 1 else _swapped(y) if turned else y


def _gemm(net: Net, op: Operation) -> Any:
    a, b = (
        _swapped(x) if op.get(f"trans{name}") else x
        for x, name in zip(op.inputs, "AB", strict=False)
    )
    gain, share, term = op.get("alpha", 1.0), op.get("beta", 1.0), op.input(2)
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        raise FormatError("its product is constant, and only what is added to it is not")
    plain = isinstance(b, np.ndarray) and isinstance(term, np.ndarray)
    if plain and term.shape in (b.shape[1:], (1, *b.shape[1:])):
        return _product(net, op, a, b, gain, term.reshape(-1) * share)
    y = _product(net, op, a, b)
    y = y if gain == 1 else combined_with(net, "Mul", y, np.array(gain))
    if term is None:
        return y
    term = term if share == 1 else combined_with(net, "Mul", term, np.array(share))
    return combined_with(net, "Add", y, term)


READERS: Readers = {"Gemm": _gemm, "MatMul": lambda net, op: _product(net, op, *op.inputs)}
