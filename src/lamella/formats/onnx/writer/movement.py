"""Writers of the ops that move elements without changing them."""

import functools
import operator
from collections.abc import Sequence

from lamella.compiler.free_sizes.sizes import Extent, is_free, values_of
from lamella.core.dtypes import BOOL
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.nodes import END, Tensor
from lamella.primitives.movement import Concat, Reshape, Roll, Slice, SliceGradient, Transpose
from lamella.primitives.reduce import Broadcast

Shape = Sequence[Extent]


def reshaped(x: Tensor, old: Shape, new: Shape) -> Tensor:
    """With a constant shape if one will do, so that a runtime knows the result's."""
    if tuple(old) == tuple(new):
        return x
    for short, long, change in ((old, new, x.unsqueezed), (new, old, x.squeezed)):
        if is_free(long) and (axes := _added_axes(short, long)):
            return change(axes)
    copied = [is_free(n) and n in old[axis : axis + 1] for axis, n in enumerate(new)]
    unknown = [n for n, same in zip(new, copied, strict=True) if is_free(n) and not same]
    # Beside a copied length of 0, nothing would tell what -1 stands for.
    if 0 in new or len(unknown) > 1 or (unknown and any(copied[1:])):
        return x.reshaped(new)
    pairs = zip(new, copied, strict=True)
    return x.op("Reshape", [0 if same else -1 if is_free(n) else n for n, same in pairs])


def _added_axes(short: Shape, long: Shape) -> list[int]:
    """The axes of extent 1 that are all the difference between the two, if any."""
    left, added = list(short), []
    for axis, extent in enumerate(long):
        if left[:1] == [extent]:
            left.pop(0)
        elif extent == 1:
            added.append(axis)
        else:
            return []
    return [] if left else added


def sliced(x: Tensor, shape: Shape, starts: Shape, steps: Shape, extents: Shape) -> Tensor:
    rows = []
    for axis, (size, start, step, extent) in enumerate(
        zip(shape, starts, steps, extents, strict=True)
    ):
        if (start, step, extent) == (0, 1, size):
            continue
        step = operator.index(step)
        stop = start + step * extent
        if all(n >= 0 for n in values_of(stop - size if step > 0 else -1 - stop)):
            stop = END if step > 0 else -END
        elif min(values_of(stop)) < 0:  # Backwards, and for some sizes through the first position.
            stop = stop - size
        rows.append((_from_nearer_end(start, size), _from_nearer_end(stop, size), axis, step))
    return x.op("Slice", *map(list, zip(*rows, strict=True))) if rows else x


def _from_nearer_end(position: Extent, size: Extent) -> Extent:
    """Counted from the end, if that makes it a constant."""
    back = position - size if is_free(position) else position
    return back if isinstance(back, int) and back < 0 else position


def taken(x: Tensor, rank: int, axis: int, cells: Tensor, fill: float | None = None) -> Tensor:
    """These cells along an axis. If there is a `fill`, it stands for the cell -1."""
    y = x.op("Gather", cells, axis=axis)
    return y if fill is None else (cells < 0).unsqueezed(range(1, rank - axis)).where(fill, y)


def _slice_gradient(graph: Graph, op: SliceGradient, *parts: Tensor) -> Tensor:
    placed = []
    for piece, x in zip(op.pieces, parts, strict=True):
        lines = zip(op.shape, piece.starts, piece.steps, piece.shape, strict=True)
        for axis, (size, start, step, extent) in enumerate(lines):
            if step != 1:
                distance = graph.range(size) - start
                cells = distance / step
                hit = (cells * step).op("Equal", distance) & (cells >= 0) & (cells < extent)
                x = taken(x, len(op.shape), axis, hit.where(cells, -1), 0)
            elif extent != size:
                x = x.padded(len(op.shape), axis, start, size - start - extent)
        placed.append(x)
    return functools.reduce(operator.or_ if parts[0].dtype == BOOL else operator.add, placed)


def _roll(graph: Graph, op: Roll, x: Tensor) -> Tensor:
    for axis, (size, shift) in enumerate(zip(graph.shape, op.shifts, strict=True)):
        if shift != 0:
            cut = size - shift
            x = x.sliced(axis, cut, END).op("Concat", x.sliced(axis, 0, cut), axis=axis)
    return x


def _reshape(graph: Graph, op: Reshape, x: Tensor) -> Tensor:
    return reshaped(x, graph.shape, op.shape)


def _slice(graph: Graph, op: Slice, x: Tensor) -> Tensor:
    return sliced(x, graph.shape, op.starts, op.steps, op.shape)


def _transpose(graph: Graph, op: Transpose, x: Tensor) -> Tensor:
    return x.transposed(op.axes)


def _broadcast(graph: Graph, op: Broadcast, x: Tensor) -> Tensor:
    return x.op("Expand", [*op.shape])


def _concat(graph: Graph, op: Concat, *parts: Tensor) -> Tensor:
    return graph.op("Concat", *parts, axis=op.axis)


WRITERS: Writers = {
    Reshape: _reshape,
    Transpose: _transpose,
    Broadcast: _broadcast,
    Concat: _concat,
    Slice: _slice,
    SliceGradient: _slice_gradient,
    Roll: _roll,
}
