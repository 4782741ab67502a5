"""The parts in which the results for a large sample are handed over."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer, Shape


class Block(NamedTuple):
    """A box of one output, as `Model.predict_blocks` gives it."""

    #: The output's name.
    output: str
    #: Where it lies in the whole result: a slice for each axis, the batch's first.
    key: tuple[slice, ...]
    values: Buffer
    #: The share of all the work that is done, up to 1.
    done: float


def with_margins(
    blocks: Iterable[Block], shapes: Mapping[str, Shape], margin: int
) -> Iterator[Block]:
    """Each block with the last cells of its lower neighbours, which must have come before it."""
    faces: dict[Hashable, Buffer] = {}
    for block in blocks:
        key, values = list(block.key), block.values
        corner = tuple(part.start for part in key)
        for axis, part in enumerate(block.key[1:], 1):
            if part.start:
                face = faces.pop((block.output, axis, corner))
                values = np.concatenate([face, values], axis)
                key[axis] = slice(part.start - face.shape[axis], part.stop)
            if part.stop < shapes[block.output][axis]:
                above = (*corner[:axis], part.stop, *corner[axis + 1 :])
                faces[block.output, axis, above] = values[*[slice(None)] * axis, -margin:].copy()
        yield block._replace(key=tuple(key), values=values)
