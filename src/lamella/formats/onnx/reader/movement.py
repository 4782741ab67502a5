"""Readers of the operators that move elements: reshape, join, repeat, slice, split and pick."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.onnx.reader.net import Net, Readers, resized
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.sizes import (
    ONE,
    OPEN_END,
    TRIALS,
    Size,
    as_sizes,
    constant_size,
    fixed,
    in_trial,
    product,
    shape_mismatch,
)
from lamella.formats.onnx.reader.tensors import Tensor, group_of, parts_of, size_of, without_batch
from lamella.formats.refusals import needs_fixed_lengths
from lamella.onnx.folding import split_points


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


def _concatenated(net: Net, xs: Sequence[Tensor], axis: int) -> Tensor:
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
    x = _concatenated(net, xs, axis)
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


def sliced(net: Net, x: Tensor, axis: int, start: Any, stop: Any, step: int = 1) -> Tensor:
    """x[start:stop:step] along an axis."""
    group, extent = x.axes[axis], x.shape[axis]
    cells = range(extent or 2**62)[start:stop:step]
    if cells == range(extent or 2**62):
        return x
    for position, parts in enumerate(x.layout):
        # The slowest parts of an axis can be cut without exposing them.
        rest = parts[len(group) :]
        inner = fixed(size_of(rest))
        if group and rest and parts[: len(group)] == group and extent and inner and step == 1:
            y = net.apply(nn.Slice(position + 1, cells.start * inner, cells.stop * inner), x)
            kept = group_of(constant_size(len(cells)))
            layout = (*x.layout[:position], kept + rest, *x.layout[position + 1 :])
            return replace(y, layout=layout).with_axis(axis, kept)
    x, places = net.exposed(x, [axis])
    last = len(cells) == 1 and cells[0] == (extent or 2**62) - 1
    if last and places[axis] == 2 and x.symbol.kind:
        y = net.apply(nn.LastStep(backward=0), x)
        return replace(y, layout=(x.layout[0], *x.layout[2:])).with_axis(axis, ())
    return net.apply_resizing(nn.Slice(places[axis], start, stop, step), x, places)


def _bound(bound: Size, size: Size, step: int, is_start: bool) -> int | None:
    """As Python has it: counted from the front, counted from the end, or open."""
    if (value := fixed(bound)) is not None:
        beyond = abs(value) >= OPEN_END and (value > 0) == ((step > 0) != is_start)
        return None if beyond else value
    value = fixed(tuple(a - b for a, b in zip(bound, size, strict=True)))
    # A bound that has turned negative counts from the end a second time.
    if value is None or min(bound) < 0:
        raise needs_fixed_lengths("where it cuts depends on a free length")
    return value if value < 0 else None if (step > 0) != is_start else OPEN_END


def _slice(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    starts, ends = as_sizes(op.argument(1, "starts")), as_sizes(op.argument(2, "ends"))
    axes = op.axes(3, x.rank) or range(len(starts))
    steps = op.constant(4, "steps", [1] * len(starts)).tolist()
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.sizes[axis]
        bounds = _bound(start, size, step, True), _bound(end, size, step, False)
        x = sliced(net, x, axis, *bounds, step)
    return x


def _split(net: Net, op: Operation) -> list[Tensor]:
    x = op.inputs[0]
    axis = op.axis(0, x.rank)
    if (extent := fixed(size_of(x.sample_axis(axis)))) is None:
        raise needs_fixed_lengths("it splits a free length")
    return [sliced(net, x, axis, *ends) for ends in itertools.pairwise(split_points(op, extent))]


def _gather(net: Net, op: Operation) -> Tensor:
    if not isinstance(x := op.inputs[0], Tensor):
        return _lookup(net, op)
    return _taken(net, x, op.axis(0, x.rank), op.weight(1, "indices"))


def _gather_nd(net: Net, op: Operation) -> Tensor:
    """PyTorch picks the windows of an adaptive pool so, if they overlap."""
    x, indices = op.inputs[0], op.weight(1, "indices")
    op.choice("batch_dims", 0)
    depth = indices.shape[-1]
    extents: Any = [fixed(size_of(x.sample_axis(axis))) for axis in range(depth)]
    if None in extents:
        raise needs_fixed_lengths("it picks cells along a free length")
    if ((indices >= extents) | (indices < np.negative(extents))).any():
        raise FormatError(f"an index is out of range for axes of the sizes {extents}")
    cells = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), extents, "wrap")
    return _taken(net, x.viewed([parts_of(x.axes[:depth]), *x.axes[depth:]]), 0, np.asarray(cells))


def _taken(net: Net, x: Tensor, axis: int, indices: Buffer) -> Tensor:
    limits.check_count("indices", indices.size, limits.MAX_LAYERS)
    runs: list[list[int]] = []
    for index in indices.reshape(-1).tolist():
        if runs and runs[-1][1] == index != 0:
            runs[-1][1] += 1
        else:
            runs.append([index, index + 1])
    if (extent := x.shape[axis]) and not -extent <= indices.min() <= indices.max() < extent:
        raise FormatError(f"an index is out of range for an axis of size {extent}")
    y = _concatenated(
        net, [sliced(net, x, axis, start, stop or None) for start, stop in runs], axis
    )
    new = map(constant_size, indices.shape)
    return net.reshaped(y, [*y.sizes[:axis], *new, *y.sizes[axis + 1 :]])


def _lookup(net: Net, op: Operation) -> Tensor:
    table, ids = op.weight(0, "table"), op.inputs[1]
    if table.ndim != 2 or op.axis(0, table.ndim):
        raise FormatError("data can only select rows of a matrix")
    ids = replace(ids, symbol=net.prober.source_of_ids(ids.symbol), is_integer=False)
    ids = net.laid_out(ids, [(), *(group for group in ids.layout if group)])
    layer = net.shared(nn.Embedding(*table.shape), [table])
    y = net.apply_resizing(layer, ids.viewed([*ids.axes, ()]), {ids.rank: 1}, weight=table)
    return net.tied(y, table)


def check_whole_lengths(lengths: Any, steps: Size) -> None:
    if isinstance(lengths, Tensor) or any(
        np.any(in_trial(lengths, trial) != steps[trial]) for trial in range(TRIALS)
    ):
        raise FormatError("its sequences have lengths of their own, which Lamella takes as mask=")


def _reverse_sequence(net: Net, op: Operation) -> Tensor:
    x, axis = op.inputs[0], op.choice("time_axis", 0, 1)
    op.skip("batch_axis")
    check_whole_lengths(op.inputs[1], x.sizes[axis])
    return sliced(net, x, axis, None, None, -1)


READERS: Readers = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequence,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
