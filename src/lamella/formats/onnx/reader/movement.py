"""Readers of the operators that reshape, join and repeat."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lamella import nn
from lamella.core import checks
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.onnx.reader.net import Net, Readers, resized
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.sizes import (
    ONE,
    TRIALS,
    as_sizes,
    constant_size,
    fixed,
    in_trial,
    product,
    shape_mismatch,
)
from lamella.formats.onnx.reader.tensors import Tensor, group_of, parts_of, size_of, without_batch
from lamella.formats.refusals import needs_fixed_lengths


class Broadcast(NamedTuple):
    source: Tensor


def _reshape(net: Net, op: Operation) -> Tensor:
    x, sizes = op.inputs[0], as_sizes(op.inputs[1])
    if not op.get("allowzero"):
        sizes = [x.sizes[axis] if fixed(size) == 0 else size for axis, size in enumerate(sizes)]
    known = [size for size in sizes if fixed(size) != -1]
    if len(known) < len(sizes) - 1 or any(min(size) < 1 for size in known):
        raise FormatError(f"it cannot reshape to {[fixed(size) for size in sizes]}")
    rest = tuple(max(a // b, 1) for a, b in zip(product(x.sizes), product(known), strict=True))
    return net.reshaped(x, [rest if fixed(size) == -1 else size for size in sizes])


def flattened(x: Tensor, axis: int) -> Tensor:
    return x.viewed([parts_of(x.axes[:axis]), parts_of(x.axes[axis:])])


def _flatten(net: Net, op: Operation) -> Tensor:
    x = op.inputs[0]
    return flattened(x, checks.integer("axis", op.get("axis", 1), -x.rank, x.rank))


def _squeeze(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    axes = op.axes(1, x.rank) or [axis for axis, group in enumerate(x.axes) if not group]
    if any(x.axes[axis] for axis in axes):
        reason = f"it drops the axes {axes} of {x.shape}, which are not all of size 1"
        raise shape_mismatch(reason, *(size_of(without_batch(x.axes[axis])) for axis in axes))
    return x.viewed(group for axis, group in enumerate(x.axes) if axis not in axes)


def _unsqueeze(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    rank, groups = x.rank + op.weight(1, "axes").size, iter(x.axes)
    limits.check_count("axes", rank, limits.MAX_AXES)
    new = op.axes(1, rank) or ()
    return x.viewed(() if axis in new else next(groups) for axis in range(rank))


def _transpose(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    order = op.axes(1, x.rank, "perm") or range(x.rank)[::-1]
    if len(order) != x.rank:
        raise FormatError(f"the order {order} does not fit a value of shape {x.shape}")
    return x.transposed(order)


def concatenated(net: Net, xs: Sequence[Tensor], axis: int) -> Tensor:
    if len(xs) == 1:
        return xs[0]
    xs, places = net.aligned(xs, [axis])
    total = tuple(map(sum, zip(*(x.sizes[axis] for x in xs), strict=True)))
    return resized(net.apply(nn.Concat(places[axis]), *xs), {axis: places[axis]}, [total])


def _concat(net: Net, op: Operation) -> Tensor:
    found = [n for n, x in enumerate(op.inputs) if isinstance(x, Tensor)]
    xs = [op.inputs[n] for n in found]
    axis = op.axis(0, xs[0].rank)
    if len({x.rank for x in xs}) > 1:
        raise FormatError(f"it cannot join values of shapes {[x.shape for x in xs]}")
    x = concatenated(net, xs, axis)
    for position, value in enumerate(op.inputs):
        if position not in found and in_trial(value, 0).size:
            inside = found[0] < position < found[-1] or len(op.inputs) > len(found) + 1
            x = _with_filling(net, x, axis, value, position < found[0], inside)
    return x


def _with_filling(net: Net, x: Tensor, axis: int, value: Any, front: bool, inside: bool) -> Tensor:
    """A constant block at one end, such as the first state of a hand-written recurrence."""
    arrays = [in_trial(value, trial) for trial in range(TRIALS)]
    width, fill = fixed(tuple(array.shape[axis] for array in arrays)), arrays[0].flat[0]
    net.budget.charge(arrays[0].size + arrays[1].size)
    if inside or width is None or any((array != fill).any() for array in arrays[:2]):
        raise FormatError("data can be joined only with one constant block of equal numbers")
    x, places = net.exposed_as_space(x, [axis])
    pairs = [(0, 0)] * (len(x.layout) - 1)
    pairs[places[axis] - 2] = (width, 0) if front else (0, width)
    return net.apply_resizing(nn.Pad(pairs, value=float(fill)), x, places)


def repeated(net: Net, x: Tensor, axis: int, count: int, upsample: bool = True) -> Tensor:
    """`count` copies of x along an axis."""
    if count == 1:
        return x
    new = group_of(constant_size(checks.integer("a count of copies", count, 1)))
    before = x.axes[axis - 1][-1:] if upsample and axis and not x.axes[axis] else ()
    for position, parts in enumerate(x.layout[1:], 1):
        if before and parts[-1:] == before and x.symbol.shape[0]:
            # Each cell along the axis before it is repeated, which is upsampling.
            scales = [count if n == position else 1 for n in range(1, len(x.layout))]
            layout = (*x.layout[:position], parts + new, *x.layout[position + 1 :])
            y = net.apply(nn.Upsample(scales), x)
            return replace(y, layout=layout).with_axis(axis, new)
    limits.check_count("copies", count, limits.MAX_LAYERS)
    net.budget.charge(count * 2**8)
    x, places = net.exposed(x, [axis])
    total = product([x.sizes[axis], size_of(new)])
    return resized(net.apply(nn.Concat(places[axis]), *[x] * count), places, [total])


def _tile(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    for axis, count in zip(range(x.rank), op.weight(1, "repeats").tolist(), strict=True):
        x = repeated(net, x, axis, count)
    return x


def _expand(net: Net, op: Operation) -> Tensor:
    sizes = as_sizes(op.inputs[1])
    limits.check_count("axes", len(sizes), limits.MAX_AXES)
    x: Tensor = op.inputs[0].of_rank(max(op.inputs[0].rank, len(sizes)))
    source = x
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        if size in (ONE, x.sizes[axis]):
            continue
        if x.axes[axis]:
            raise FormatError(f"it cannot broadcast {x.shape} to {tuple(map(fixed, sizes))}")
        if (count := fixed(size)) is not None:
            x = repeated(net, x, axis, count, upsample=None not in x.symbol.shape)
        else:
            x = x.with_axis(axis, new := group_of(size))
            reason = needs_fixed_lengths("it repeats a value along a free length")
            x = net.unresolved(op, reason, replace(x, layout=(*x.layout, new)))
    if x is not source:
        net.origins[x] = Broadcast(source)
    return x


def _depth_to_space(net: Net, op: Operation) -> Tensor:
    x, block = op.inputs[0], constant_size(checks.integer("blocksize", op.get("blocksize"), 1))
    batch, channels, *space = x.sizes
    rest = tuple(max(n // block[0] ** 2, 1) for n in channels)
    if op.choice("mode", "DCR", "CRD") == "DCR":
        y = net.reshaped(x, [batch, block, block, rest, *space]).transposed([0, 3, 1, 2, 4, 5])
    else:
        y = net.reshaped(x, [batch, rest, block, block, *space])
    n, c, i, j, h, w = y.axes
    return y.viewed([n, c, h + i, w + j])


def _space_to_depth(net: Net, op: Operation) -> Tensor:
    x, block = op.inputs[0], constant_size(checks.integer("blocksize", op.get("blocksize"), 1))
    height, width = (tuple(max(n // block[0], 1) for n in size) for size in x.sizes[2:])
    y = net.reshaped(x, [*x.sizes[:2], height, block, width, block])
    n, c, h, i, w, j = y.axes
    return y.viewed([n, i + j + c if op.choice("mode", "DCR", "CRD") == "DCR" else c + i + j, h, w])


READERS: Readers = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "SpaceToDepth": _space_to_depth,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
