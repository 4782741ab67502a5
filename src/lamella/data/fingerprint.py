"""Digests of a data set's content, which do not depend on how it is stored."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, Shape
from lamella.data.columns import Box, Column, coarsened, evenly, read_rows
from lamella.data.fields import Field, Key, lengths_of
from lamella.data.ragged import cells
from lamella.parallel.world import SINGLE_RANK, Communicator

# Checkpoints hold digests that depend on these.
_CELLS_IN_A_BLOCK, _LARGE_SAMPLE = 2**17, 2**16
_MOST_CELLS_IN_FULL, _ROWS_OTHERWISE = 2**24, 32
_CELLS_IN_A_SLAB, _SLABS_OTHERWISE = 2**15, 8

_CELLS_AT_ONCE, _MOST_CELLS_OF_A_SAMPLE_AT_ONCE = 2**19, 2**26


def fingerprint(
    description: str,
    fields: Mapping[Key, Field],
    *,
    comm: Communicator = SINGLE_RANK,
    selection: bool = False,
    glance: bool = False,
) -> str:
    """Of every cell, which the ranks of `comm` read once between them.

    A `selection` of large data is what checkpoints of version 1 hold. A `glance` is quicker still:
    of images and volumes, which ranks may have to share, it takes just the middle of a few.
    """
    digest = hashlib.sha256(description.encode())
    for field in fields.values():
        if (lengths := lengths_of(field)) is not None:
            digest.update(lengths.astype(np.int64).tobytes())
        if selection or glance:
            for values in _selected(field, glance):
                digest.update(values.tobytes())
            continue
        with comm.sharing_errors():
            share = _sum_of_blocks(field, comm)
        digest.update(f"{field.dtype.name} {sum(comm.allgather(share))}".encode())
    return digest.hexdigest()[:32]


def _sum_of_blocks(field: Field, comm: Communicator) -> int:
    """The digests of this rank's blocks of rows, added up so that it matters not who has which."""
    size = _cells_in_a_sample(field)
    step = max(_CELLS_IN_A_BLOCK // size, 1)
    blocks = math.ceil(len(field) / step)
    first, end = (
        min(blocks * rank // comm.size * step, len(field)) for rank in (comm.rank, comm.rank + 1)
    )
    boxes: list[Box] = [()]
    if size > _LARGE_SAMPLE and None not in field.shape:  # A block is then one sample.
        shape: Any = field.shape[1:]
        boxes = _in_row_major_order(shape, min(size // comm.size, _MOST_CELLS_OF_A_SAMPLE_AT_ONCE))
    # Reading follows the file's chunks, each of which is then unpacked once.
    rows = max(_CELLS_AT_ONCE // size, 1)
    edges = coarsened(field.edges, rows) if isinstance(field, Column) else evenly(len(field), rows)
    total, digests = 0, {}
    for start, stop in itertools.pairwise(np.unique(edges.clip(first, end)).tolist()):
        for box in boxes:
            values = read_rows(field, start, stop, box)
            for row in range(start - start % step, stop, step):
                if row not in digests:
                    digests[row] = hashlib.sha256(f"{row} ".encode())
                part = cells(values[max(row - start, 0) : row + step - start])
                digests[row].update(np.ascontiguousarray(part, part.dtype.newbyteorder("=")).data)
        for row in [row for row in digests if min(row + step, end) <= stop]:
            total += int.from_bytes(digests.pop(row).digest())
    return total


def _in_row_major_order(shape: Shape, most: int) -> list[Box]:
    """Parts of a sample, of at most so many cells, that give its bytes in order."""
    if math.prod(shape) <= max(most, 1):
        return [()]
    depth = max(most // math.prod(shape[1:]), 1)
    inner = _in_row_major_order(shape[1:], most)
    return [(slice(n, n + depth), *box) for n in range(0, shape[0], depth) for box in inner]


def _selected(field: Field, glance: bool) -> Iterator[Buffer]:
    count, size = len(field), _cells_in_a_sample(field)
    in_full = size == 1 or count * size <= _MOST_CELLS_IN_FULL
    step = max(_CELLS_AT_ONCE // size, 1) if in_full else 1
    boxes: list[Box] = [()]
    if None not in field.shape and len(field.shape) > 2 and (glance or size > _LARGE_SAMPLE):
        shape: Any = field.shape[1:]
        in_full, step = in_full and not glance, 1
        boxes = [_middle(shape)] if glance else _slabs(shape, in_full)
    for row in range(0, count, step) if in_full else _spread(count, _ROWS_OTHERWISE):
        for box in boxes:
            yield cells(read_rows(field, row, min(row + step, count), box))


def _cells_in_a_sample(field: Field) -> int:
    """Of sequences, in one of the mean length."""
    size = math.prod(extent or 1 for extent in field.shape[1:])
    if (lengths := lengths_of(field)) is not None:
        size *= max(math.ceil(lengths.sum() / max(len(field), 1)), 1)
    return size


def _spread(count: int, most: int) -> list[int]:
    return [*map(int, np.linspace(0, count - 1, min(count, most)))]


def _middle(shape: Shape) -> Box:
    return tuple(slice(extent // 2, extent // 2 + 1) for extent in shape)


def _slabs(shape: Shape, every_one: bool) -> list[Box]:
    """Cuts across the longest axis."""
    axis = shape.index(max(shape))
    depth = max(shape[axis] * _CELLS_IN_A_SLAB // math.prod(shape), 1)
    count = math.ceil(shape[axis] / depth)
    chosen = range(count) if every_one else _spread(count, _SLABS_OTHERWISE)
    return [(*[slice(None)] * axis, slice(n * depth, (n + 1) * depth)) for n in chosen]
