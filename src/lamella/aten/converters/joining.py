"""Joining, repeating, shuffling and spreading out."""

from collections.abc import Sequence

from lamella import ops
from lamella.aten.converters.comparisons import where
from lamella.aten.converters.padding import padded
from lamella.aten.converters.views import (
    expanded_to,
    flattened,
    moved,
    permuted,
    reshaped,
    unsqueezed,
)
from lamella.aten.table import converts
from lamella.aten.values import broadcast, positions, promoted, typed, with_extents
from lamella.autograd.variable import Variable
from lamella.core import checks


@converts("cat", "concat", "concatenate")
def joined(parts: Sequence[Variable], dim: int) -> Variable:
    # An empty vector may stand beside tensors of any shape.
    parts = promoted(*parts)
    parts = [part for part in parts if part.shape != (0,)] or parts[:1]
    if parts[0].shape == (0,):
        return parts[0]
    parts = [part for part in parts if part.shape[checks.axis(dim, part.ndim)]] or parts[:1]
    return ops.concat(parts, dim) if len(parts) > 1 else parts[0]


@converts("stack")
def _stacked(parts: Sequence[Variable], dim: int) -> Variable:
    return joined([unsqueezed(part, dim) for part in parts], dim)


@converts("repeat")
def _repeated(x: Variable, counts: Sequence[int]) -> Variable:
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    shape = [count * extent for count, extent in pairs]
    if all(1 in pair for pair in pairs):
        return expanded_to(x, shape)
    apart = x.reshape([n for _, extent in pairs for n in (1, extent)])
    return broadcast(apart, tuple(n for pair in pairs for n in pair)).reshape(shape)


@converts("repeat_interleave.self_int")
def interleaved(x: Variable, count: int, dim: int | None, size: int | None = None) -> Variable:
    x = reshaped(x, [x.size]) if dim is None or not x.ndim else x
    axis = checks.axis(dim or 0, x.ndim)
    shape = with_extents(x.shape, axis, x.shape[axis], count)
    return flattened(broadcast(unsqueezed(x, axis + 1), shape), axis, axis + 1)


@converts("roll")
def _rolled(x: Variable, shifts: checks.Ints, dims: checks.Ints) -> Variable:
    return ops.roll(x, shifts, None if dims == () else dims)


def _shuffled(x: Variable, apart: Sequence[int], order: Sequence[int], *shape: int) -> Variable:
    """Takes the last three axes apart, reorders the parts, and joins them again."""
    lead = x.shape[:-3]
    axes = [*range(len(lead)), *(len(lead) + axis for axis in order)]
    return permuted(x.reshape(*lead, *apart), axes).reshape(*lead, *shape)


@converts("pixel_shuffle")
def _pixel_shuffle(x: Variable, n: int) -> Variable:
    channels, (rows, columns) = x.shape[-3] // (n * n), x.shape[-2:]
    apart = (channels, n, n, rows, columns)
    return _shuffled(x, apart, (0, 3, 1, 4, 2), channels, rows * n, columns * n)


@converts("pixel_unshuffle")
def _pixel_unshuffle(x: Variable, n: int) -> Variable:
    channels, rows, columns = x.shape[-3], x.shape[-2] // n, x.shape[-1] // n
    apart = (channels, rows, n, columns, n)
    return _shuffled(x, apart, (0, 2, 4, 1, 3), channels * n * n, rows, columns)


@converts("channel_shuffle")
def _channel_shuffle(x: Variable, groups: int) -> Variable:
    apart = x.reshape(with_extents(x.shape, 1, groups, x.shape[1] // groups))
    return apart.swapaxes(1, 2).reshape(x.shape)


@converts("diag_embed")
def _on_diagonals(x: Variable, offset: int, first: int, second: int) -> Variable:
    line = padded(x, (max(offset, 0), max(-offset, 0)), 0)
    rows, columns = (positions(line.shape[-1], axis, 2) for axis in (0, 1))
    matrices = where(columns == rows + offset, unsqueezed(line, -2), typed(0, x.dtype))
    return moved(matrices, (-2, -1), (first, second))
