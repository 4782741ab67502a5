"""Readers of the operators that slice, split and pick."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.onnx.reader.folding import split_points
from lamella.formats.onnx.reader.movement import concatenated
from lamella.formats.onnx.reader.net import Net, Readers
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.sizes import (
    OPEN_END,
    TRIALS,
    Size,
    as_sizes,
    constant_size,
    fixed,
    in_trial,
)
from lamella.formats.onnx.reader.tensors import Tensor, group_of, parts_of, size_of
from lamella.formats.refusals import needs_fixed_lengths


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
    y = concatenated(net, [sliced(net, x, axis, start, stop or None) for start, stop in runs], axis)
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
    "Gather": _gather,
    "GatherND": _gather_nd,
    "ReverseSequence": _reverse_sequence,
    "Slice": _slice,
    "Split": _split,
}
