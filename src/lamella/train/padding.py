"""Scoring whole images whose sizes the strides of a net do not divide, as `predict` takes them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, Shape, float_dtype_for
from lamella.core.errors import ShapeError
from lamella.data import Samples
from lamella.nn.interface import Tiling
from lamella.train.step.batch import Batch
from lamella.train.step.stepper import Stepper


def checked_with_padding(stepper: Stepper, given: Samples) -> Batch:
    """If the model refuses the size, the inputs end in zeros, where the targets are unknown."""
    try:
        return stepper.checked(given.x, given.y, given.weights, given.mask)
    except ShapeError:
        with suppress(ShapeError):  # The first error is the one about the user's own shapes.
            if (padded := _padded(stepper, given)) is not None:
                return stepper.checked(padded.x, padded.y, padded.weights, None)
        raise


def _padded(stepper: Stepper, given: Samples) -> Samples | None:
    """None unless it has one input, with a target for each cell, and a loss that skips NaN."""
    x, y, weights = given.x, given.y, given.weights
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
        return None
    if given.mask is not None or stepper.objectives[0].kind is None:
        return None
    tiling = Tiling(stepper.model, x, True, None, None)
    size = tiling.sizes.size
    if not all(np.shape(part)[-len(size) :] == size for part in (x, y)) or not tiling.can_pad():
        return None
    fitted = tiling.sizes.fitted(size)
    if weights is not None and np.ndim(weights) > 1:
        weights = _grown(weights, fitted, 0)
    unknown = _grown(np.asarray(y, float_dtype_for(y)), fitted, np.nan)
    return replace(given, x=_grown(x, fitted, 0), y=unknown, weights=weights)


def _grown(values: Any, size: Shape, fill: float) -> Buffer:
    shape = (*values.shape[: -len(size)], *size)
    gaps = [(0, new - old) for old, new in zip(values.shape, shape, strict=True)]
    return np.pad(values, gaps, constant_values=fill)
