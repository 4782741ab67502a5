"""Refusing data that float32 would round away before any layer has scaled it."""

from collections.abc import Iterable, Sequence
from contextlib import closing

import numpy as np

from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.errors import ArgumentError
from lamella.data import Samples
from lamella.data.fields import rough_size
from lamella.nn import Model
from lamella.nn.interface import by_name, first_transforms
from lamella.train.names import Names
from lamella.train.source import Source
from lamella.train.step.batch import Batch

#: A column whose whole range has fewer float32 numbers in it is mostly rounded away.
_FEWEST_LEVELS = 64
#: A smaller share of a column's size is the rounding error of whatever computed it.
_NOISE = 1e-12
#: A sample with more values may be one that ranks share, and no rank may then read it whole.
_LARGEST_SHARED_SAMPLE = 2**16


def check_nothing_is_lost(source: Source) -> None:
    """The model's transforms must be fitted."""
    model = source.stepper.model
    if source.stepper.comm.size > 1 and rough_size(source.data.shapes) > _LARGEST_SHARED_SAMPLE:
        return

    def as_batch(given: Samples) -> Batch:
        inputs = model.checked_inputs(given.x)
        targets = by_name("y", model.graph.output_names, given.y)
        return Batch(inputs, targets, None, model.checked_masks(given.mask, inputs))

    with closing(source.samples(source.inference_size())) as samples:
        check_batches(model, map(as_batch, samples), source.names)


def check_batches(model: Model, batches: Iterable[Batch], names: Names) -> None:
    """Most data is cleared by its first batch."""
    suspects = _rounded_columns(model)
    ranges: dict[int, Buffer] = {}
    for batch in batches:
        for slot in list(suspects):
            ranges[slot] = np.array(_measured(_columns(model, batch, slot), ranges.get(slot)))
            if not (len(ranges[slot][0]) and (_is_coarse(*ranges[slot]) & suspects[slot]).any()):
                del suspects[slot]
        if not suspects:
            return
    for slot, rounded in suspects.items():
        low, high, error = ranges[slot]
        lost = _is_coarse(low, high, error) & rounded & (high - low > _NOISE * abs(high))
        for column in np.flatnonzero(lost):
            what, remedy = _described(model, names, slot, int(column), len(low))
            raise ArgumentError(
                f"{what} varies by only {high[column] - low[column]:.3g} around "
                f"{high[column]:.10g}, which float32 would mostly round away; {remedy}, subtract "
                'the offset, or train with precision="float64"'
            )


def _rounded_columns(model: Model) -> dict[int, Buffer]:
    """For each input and target that has any, which of its columns are rounded as they are."""
    dtypes = [*model.input_dtypes(), *model.output_dtypes()]
    found = {slot: np.array(True) for slot, dtype in enumerate(dtypes) if dtype == FLOAT32}
    for slot in range(len(model.graph.inputs)) if model.dtype == FLOAT32 else ():
        layers = first_transforms(model, slot)
        if any(layer.needs_float64 for layer in layers):
            count = len(layers[0].chosen)  # Flags of missing values come after these.
            scaled = [layer.chosen[:count] for layer in layers if not layer.takes_missing]
            found[slot] = ~np.any(scaled, 0)
    return found


def _columns(model: Model, batch: Batch, slot: int) -> Buffer:
    """An input or a target as (columns, values), with padding left out."""
    values, inputs = [*batch.inputs, *batch.targets][slot], model.graph.inputs
    if np.can_cast(values.dtype, FLOAT32) or not values.size:
        return np.zeros((0, 1))
    axis = -1 if slot < len(inputs) and inputs[slot].channels_last else 1
    values = np.moveaxis(values[:, None] if values.ndim < 2 else values, axis, 0)
    masks = batch.masks[slot : slot + 1] if slot < len(inputs) else batch.masks
    if real := [mask for mask in masks if mask is not None and mask.shape == values.shape[1:3]]:
        values = values[:, real[0]]
    return values.reshape(len(values), -1)


def _measured(columns: Buffer, before: Buffer | None) -> Sequence[Buffer]:
    """Each column's least and largest value, and its largest rounding error, so far."""
    wide = columns.astype(float, copy=False)
    low, high = np.fmin.reduce(wide, 1, initial=np.inf), np.fmax.reduce(wide, 1, initial=-np.inf)
    with np.errstate(all="ignore"):
        error = np.fmax.reduce(abs(wide - wide.astype(FLOAT32)), 1, initial=0)
    if before is None or before.shape[1] != len(low):
        return low, high, error
    return np.fmin(low, before[0]), np.fmax(high, before[1]), np.fmax(error, before[2])


def _is_coarse(low: Buffer, high: Buffer, error: Buffer) -> Buffer:
    step = np.finfo(FLOAT32).eps * np.maximum(-low, high)
    return np.asarray((error > 0) & (high - low < _FEWEST_LEVELS * step))


def _described(model: Model, names: Names, slot: int, column: int, count: int) -> tuple[str, str]:
    graph = model.graph
    name = [*graph.input_names, *graph.output_names][slot]
    noun, own, remedy = "feature", names.features, "begin the model with nn.Standardize()"
    if slot >= len(graph.inputs):
        noun, own, remedy = "target", names.targets, "end the model in nn.TargetScale()"
    if len(own.get(name, ())) == count:
        return f"the {noun} {own[name][column]!r}", remedy
    return f"{noun} {column} of {name!r}", remedy
