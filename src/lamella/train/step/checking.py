"""From what a user hands the Trainer to checked arrays."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.data import Dataset, Samples
from lamella.nn import Model
from lamella.nn.interface import with_channel_axes
from lamella.train.step.batch import Batch
from lamella.train.step.stepper import Stepper

NO_TARGETS = "the targets are missing: give x and y, or a data set"


def as_batch(stepper: Stepper, x: Any, y: Any, weights: Any, mask: Any) -> Batch:
    """Checks shapes, labels, weights and masks. `x` may be a batch, or a data set in memory."""
    if isinstance(x, Dataset | Samples):
        check_beside_data_set(x, y, weights, mask)
        weights = x.weights if weights is None else weights
        x, y, mask = with_channel_axes(stepper.model, x.x), x.y, x.mask
    elif y is None:
        raise ArgumentTypeError(NO_TARGETS)
    return stepper.checked(x, y, weights, mask)


def check_beside_data_set(data: Dataset | Samples, y: Any, weights: Any, mask: Any) -> None:
    if y is not None:
        raise ArgumentError("a data set brings its own targets; leave y out")
    if weights is not None and data.weights is not None:
        raise ArgumentError("this data set has weights of its own; leave weights= out")
    if mask is not None:
        raise ArgumentError("a data set brings its own mask; make it with Dataset(..., mask=)")
    if (data.label_shape if isinstance(data, Dataset) else data.y) is None:
        raise ArgumentError("the data has no labels; name them with `label`")


@contextmanager
def explained(label: str, rows: Buffer | None = None) -> Iterator[None]:
    """A check counts samples within its batch, and users count them within their data."""
    try:
        yield
    except ArgumentError as error:
        text = str(error)
        if rows is not None:
            text = re.sub(r"(?<=in sample )\d+", lambda found: str(rows[int(found[0])]), text)
        error.args = (label + text,)
        raise


def check_batch_finite(model: Model, batch: Batch) -> None:
    check_values(model, batch, check_finite)


def check_values(model: Model, batch: Batch, check: Callable[[str, Buffer, DType], None]) -> None:
    """Calls `check(what, values, dtype)` on each input, without its padding, target and weight."""
    graph = model.graph
    for name, given, values, mask in itertools.zip_longest(
        graph.input_names, graph.inputs, batch.inputs, batch.masks
    ):
        real = values
        if mask is not None:
            time = min(1 if given.channels_last else 2, values.ndim - 1)
            others = [axis for axis in range(1, values.ndim) if axis != time]
            real = np.where(np.expand_dims(mask, others), values, 0)
        check(f"input {name!r}", real, model.dtype)
    for name, values in zip(graph.output_names, batch.targets, strict=True):
        check(f"the target of {name!r}", values, model.dtype)
    if batch.weights is not None:
        check("the weight", batch.weights, model.dtype)


def check_finite(what: str, values: Buffer, dtype: DType) -> None:
    """Refuses NaN, infinities, and numbers that would become infinite as `dtype`."""
    if values.dtype.kind != "f" or not values.size:
        return
    largest = np.finfo(dtype).max
    # Two reductions need no temporary of the data's size, and NaN fails either comparison.
    if values.min() >= -largest and values.max() <= largest:
        return
    wrong = ~(np.abs(values) <= largest)
    sample, *cell = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
    place = f" at {cell}" if cell else ""
    large = np.isfinite(values[sample, *cell])
    remedy = ', so take a larger unit or train with precision="float64"' if large else ""
    raise ArgumentError(
        f"{what} is {values[sample, *cell]} in sample {sample}{place}; "
        f"all values must be finite {dtype} numbers{remedy}"
    )
