"""Checks of the data that a user hands the Trainer."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core.dtypes import FLOAT64, Buffer, DType
from lamella.core.errors import ArgumentError
from lamella.data import Dataset, Samples
from lamella.nn import Model
from lamella.nn.interface import Transform, first_transforms, inputs_taking_missing, target_scales
from lamella.train.step.batch import Batch

# A value this many times those below it drowns them in any float32 sum.
_GAP = 1e8
# Below this, such a value in every sample is taken for a feature with a large unit.
_LARGEST_FEATURE = 1e15
# A transform that has been fitted to a value brings it below this.
_SCALED = 1e6


def check_arguments(x: Any, y: Any, weights: Any, mask: Any) -> None:
    """A data set must not be given again what it has."""
    if not isinstance(x, Dataset | Samples):
        return
    if y is not None:
        raise ArgumentError("a data set brings its own targets; leave y out")
    if weights is not None and x.weights is not None:
        raise ArgumentError("this data set has weights of its own; leave weights= out")
    if mask is not None:
        raise ArgumentError("a data set brings its own mask; make it with Dataset(..., mask=)")


@contextmanager
def locating_errors(label: str, rows: Buffer | None = None) -> Iterator[None]:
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
    lenient = inputs_taking_missing(model)
    for (what, values), missing in itertools.zip_longest(_named_values(model, batch), lenient):
        check_finite(what, values, model.dtype, bool(missing))


def check_inputs_finite(model: Model, inputs: Sequence[Buffer]) -> None:
    each = zip(model.graph.input_names, inputs, inputs_taking_missing(model), strict=True)
    for name, values, missing in each:
        check_finite(f"input {name!r}", values, model.dtype, missing)


def _named_values(model: Model, batch: Batch) -> Iterator[tuple[str, Buffer]]:
    """Each input without its padding, each target, and the weights."""
    graph = model.graph
    for name, given, values, mask in itertools.zip_longest(
        graph.input_names, graph.inputs, batch.inputs, batch.masks
    ):
        real = values
        if mask is not None:
            time = min(1 if given.channels_last else 2, values.ndim - 1)
            others = [axis for axis in range(1, values.ndim) if axis != time]
            real = np.where(np.expand_dims(mask, others), values, 0)
        yield f"input {name!r}", real
    for name, values in zip(graph.output_names, batch.targets, strict=True):
        yield f"the target of {name!r}", values
    if batch.weights is not None:
        yield "the weight", batch.weights


def check_finite(what: str, values: Buffer, dtype: DType, missing: bool = False) -> None:
    """Refuses what would be infinite as `dtype`, and NaN unless values may be `missing`."""
    if values.dtype.kind != "f" or not values.size:
        return
    largest = np.finfo(dtype).max
    # Two reductions need no temporary of the data's size, and NaN fails either comparison.
    if values.min() >= -largest and values.max() <= largest:
        return
    if not (wrong := np.abs(values) > largest if missing else ~(np.abs(values) <= largest)).any():
        return
    value, place = _first(values, wrong)
    remedy = (
        ', so take a larger unit or train with precision="float64"' if np.isfinite(value) else ""
    )
    raise ArgumentError(
        f"{what} is {value} {place}; all values must be finite {dtype} numbers{remedy}"
    )


def check_no_fill_value(model: Model, batch: Batch) -> None:
    """Refuses values such as 1e20 for "missing", in a batch that has given huge numbers.

    Sample weights may lie any way apart, and so may values that the model scales.
    """

    def as_scaled(values: Buffer, layers: Sequence[Transform]) -> Buffer:
        if not layers or not values.size:
            return values
        scaled = Variable(values[:, None] if values.ndim < 2 else values, dtype=FLOAT64)
        with np.errstate(all="ignore"):
            for layer in layers:
                scaled = layer(scaled)
        unflagged = scaled.numpy()[:, : len(layers[0].chosen)]
        return np.where(abs(unflagged.reshape(values.shape)) < _SCALED, 0, values)

    inputs = [
        values if item.channels_last else as_scaled(values, first_transforms(model, slot))
        for slot, (item, values) in enumerate(zip(model.graph.inputs, batch.inputs, strict=True))
    ]
    targets = [
        as_scaled(values, scale.steps if scale else ())
        for values, scale in zip(batch.targets, target_scales(model), strict=True)
    ]
    for what, values in _named_values(model, Batch(inputs, targets, None, batch.masks)):
        _check_no_gap(what, values)


def _check_no_gap(what: str, values: Buffer) -> None:
    magnitudes = np.maximum(np.abs(values, dtype=FLOAT64), 1)
    rising = np.unique(magnitudes)
    for edge in np.flatnonzero(rising[1:] >= _GAP * rising[:-1]):
        beyond = magnitudes > rising[edge]
        if rising[edge + 1] >= _LARGEST_FEATURE or (beyond != beyond[:1]).any():
            value, place = _first(values, beyond)
            raise ArgumentError(
                f"{what} is {value:.6g} {place}, so far beyond "
                "the other values that it would ruin the training; if it stands for a missing "
                "value, replace it or leave the sample out, and otherwise scale the data"
            )


def _first(values: Buffer, wrong: Buffer) -> tuple[Any, str]:
    """The first wrong value, and its place in words."""
    sample, *cell = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
    return values[sample, *cell], f"in sample {sample}" + (f" at {cell}" if cell else "")


def all_finite(values: Buffer) -> bool:
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())
