"""From what a user hands the Trainer to checked arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.data import Dataset, Samples
from lamella.data.dataset import Arrays
from lamella.nn import Input, Model
from lamella.train.stepper import Batch, Stepper


def as_batch(stepper: Stepper, x: Any, y: Any, weights: Any) -> Batch:
    """Checks shapes, labels and weights. `x` may be a data set or one of its batches."""
    if isinstance(x, Dataset | Samples):
        if y is not None:
            raise ArgumentError("a data set brings its own targets; leave y out")
        if weights is not None and x.weights is not None:
            raise ArgumentError("this data set has weights of its own; leave weights= out")
        if x.y is None:
            raise ArgumentError("the data has no labels; name them with `label`")
        weights = x.weights if weights is None else weights
        x, y = with_channel_axes(stepper.model, x.x), x.y
    elif y is None:
        raise ArgumentTypeError("the targets are missing: give x and y, or a data set")
    return stepper.checked(x, y, weights)


def all_checked(stepper: Stepper, x: Any, y: Any, weights: Any) -> Batch:
    """`as_batch` for a whole pass, which also reads every value."""
    with np.errstate(over="ignore"):  # What overflows in a conversion is reported below.
        batch = as_batch(stepper, x, y, weights)
    if not len(batch):
        raise ArgumentError("there are no samples")
    check_batch_finite(stepper.model, batch)
    return batch


def checked_validation(stepper: Stepper, validation: Any) -> Batch:
    if isinstance(validation, Dataset):
        validation = (validation, None)
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ArgumentTypeError("validation must be (x, y), (x, y, weights) or a data set")
    x, y, weights = (*validation, None)[:3]
    try:
        return all_checked(stepper, x, y, weights)
    except ArgumentError as error:
        error.args = (f"in the validation data: {error}",)
        raise


def check_batch_finite(model: Model, batch: Batch) -> None:
    graph = model.graph
    for name, values in zip(graph.input_names, batch.inputs, strict=True):
        check_finite(f"input {name!r}", values, model.dtype)
    for name, values in zip(graph.output_names, batch.targets, strict=True):
        check_finite(f"the target of {name!r}", values, model.dtype)
    if batch.weights is not None:
        check_finite("the weight", batch.weights, model.dtype)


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
    raise ArgumentError(
        f"{what} is {values[sample, *cell]} in sample {sample}{place}; "
        f"all values must be finite {dtype} numbers"
    )


def with_channel_axes(model: Model, x: Arrays) -> Arrays:
    """Files often leave out the channel axis of samples that have a single channel."""
    if not model.built:
        return x
    inputs = dict(zip(model.graph.input_names, model.graph.inputs, strict=True))
    if isinstance(x, Mapping):
        return {name: _with_channel_axis(inputs.get(name), values) for name, values in x.items()}
    return _with_channel_axis(model.graph.inputs[0], x)


def _with_channel_axis(wanted: Input | None, values: Buffer) -> Buffer:
    if wanted is None or wanted.shape[0] != 1 or values.ndim != len(wanted.shape):
        return values
    return np.expand_dims(values, -1 if wanted.channels_last else 1)
