"""The shape of a layer's result, found by trying its `forward` on zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.autograd.tape import no_grad
from lamella.autograd.variable import Variable
from lamella.core.errors import ShapeError
from lamella.core.recording import unrecorded
from lamella.core.scoped import assigned
from lamella.nn._calling import in_mode, probing
from lamella.nn._masking import mask_scope
from lamella.nn._symbol import SampleShape

# Two lengths, to see which axes of the result follow a free one.
_LENGTHS = (64, 128)
_VOLUME_LENGTHS = (32, 64)


def probed_shape(layer: Any, shapes: Sequence[SampleShape]) -> SampleShape:
    free = max(shape.count(None) for shape in shapes)
    lengths = _LENGTHS if free < 3 else _VOLUME_LENGTHS
    tried = [_probe(layer, shapes, length) for length in (lengths if free else lengths[:1])]
    return tuple(a if a == b else None for a, b in zip(tried[0], tried[-1], strict=True))


def _probe(layer: Any, shapes: Sequence[SampleShape], length: int) -> tuple[int, ...]:
    batches = [
        np.zeros((2, *(length if extent is None else extent for extent in shape)), layer.dtype)
        for shape in shapes
    ]
    with no_grad(), unrecorded(), assigned(probing, True), mask_scope():
        result = in_mode(layer.forward, map(Variable, batches), False, **layer._told_of_batch(2))
    if not isinstance(result, Variable) or result.shape[:1] != (2,):
        raise ShapeError(
            "in a graph, forward must return one Variable with the batch on axis 0; "
            f"a batch of 2 gave {result!r}"
        )
    return result.shape[1:]
