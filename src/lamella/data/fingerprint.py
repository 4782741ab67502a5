"""A digest of a data set's content that is quick however large the data is."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lamella.core.dtypes import Shape
from lamella.data.columns import Box
from lamella.data.fields import Field, Key, lengths_of
from lamella.data.ragged import cells

_MOST_CELLS_READ_IN_FULL = 2**24
_ROWS_OTHERWISE = 32
_CELLS_AT_ONCE = 2**19
_LARGEST_SAMPLE_AT_ONCE, _CELLS_IN_A_SLAB, _SLABS_OTHERWISE = 2**16, 2**15, 8


def fingerprint(description: str, fields: Mapping[Key, Field], glance: bool) -> str:
    """A `glance` takes just the middle of some images or volumes, which ranks may have to share."""
    digest = hashlib.sha256(description.encode())
    for field in fields.values():
        count = len(field)
        size = math.prod(extent or 1 for extent in field.shape[1:])
        if (lengths := lengths_of(field)) is not None:
            digest.update(lengths.astype(np.int64).tobytes())
            size *= max(math.ceil(lengths.sum() / max(count, 1)), 1)
        step = max(_CELLS_AT_ONCE // size, 1)
        in_full = size == 1 or count * size <= _MOST_CELLS_READ_IN_FULL
        if lengths is None and len(field.shape) > 2 and (glance or size > _LARGEST_SAMPLE_AT_ONCE):
            in_full = in_full and not glance
            shape: Any = field.shape[1:]
            boxes = [_middle(shape)] if glance else _slabs(shape, in_full)
            for row in range(count) if in_full else _spread(count, _ROWS_OTHERWISE):
                for box in boxes:
                    digest.update(cells(_read(field, row, box)).tobytes())
            continue
        if in_full:
            spans = [slice(start, start + step) for start in range(0, count, step)]
        else:
            spans = [slice(row, row + 1) for row in _spread(count, _ROWS_OTHERWISE)]
        for span in spans:
            digest.update(cells(field[span]).tobytes())
    return digest.hexdigest()[:32]


def _spread(count: int, most: int) -> list[int]:
    return [*map(int, np.linspace(0, count - 1, min(count, most)))]


def _middle(shape: Shape) -> Box:
    return tuple(slice(extent // 2, extent // 2 + 1) for extent in shape)


def _slabs(shape: Shape, every_one: bool) -> list[Box]:
    """Cuts across the longest axis, since a whole sample may not fit into memory."""
    axis = shape.index(max(shape))
    depth = max(shape[axis] * _CELLS_IN_A_SLAB // math.prod(shape), 1)
    count = math.ceil(shape[axis] / depth)
    chosen = range(count) if every_one else _spread(count, _SLABS_OTHERWISE)
    return [(*[slice(None)] * axis, slice(n * depth, (n + 1) * depth)) for n in chosen]


def _read(field: Any, row: int, box: Box) -> Any:
    if isinstance(field, np.ndarray):
        return field[row : row + 1, *box]
    return field.take(np.array([row]), box)
