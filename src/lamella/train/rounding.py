"""Refusing data that float32 would round away before any layer has scaled it."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.errors import ArgumentError
from lamella.data import Samples
from lamella.data.fields import rough_size
from lamella.nn.graph.names import by_name
from lamella.train.source import Source

#: A column whose whole range has fewer float32 numbers in it is mostly rounded away.
_FEWEST_LEVELS = 64
#: A smaller share of a column's size is the rounding error of whatever computed it.
_NOISE = 1e-12
#: A sample with more values may be one that ranks share, and no rank may then read it whole.
_LARGEST_SHARED_SAMPLE = 2**16
_INPUT_REMEDY = "begin the model with nn.Standardize()"
_TARGET_REMEDY = "end the model in nn.TargetScale()"


def check_nothing_is_lost(source: Source) -> None:
    """The model's transforms must be fitted. Most data is cleared by its first batch."""
    model, data = source.stepper.model, source.data
    if source.stepper.team.size > 1 and rough_size(data.shapes) > _LARGEST_SHARED_SAMPLE:
        return
    dtypes = [*model.input_dtypes(), *model.output_dtypes()]
    suspects = {slot for slot, dtype in enumerate(dtypes) if dtype == FLOAT32}
    ranges: dict[int, Buffer] = {}
    with closing(source.samples(source.inference_size())) as batches:
        for batch in batches:
            for slot, columns in _columns(source, batch, suspects):
                low, high, error = _measured(columns, ranges.get(slot))
                ranges[slot] = np.array([low, high, error])
                if not _is_coarse(low, high, error).any():
                    suspects.remove(slot)
            if not suspects:
                return
    for slot in sorted(suspects):
        low, high, error = ranges[slot]
        for column in np.flatnonzero(
            _is_coarse(low, high, error) & (high - low > _NOISE * abs(high))
        ):
            what, remedy = _described(source, slot, int(column), len(low))
            raise ArgumentError(
                f"{what} varies by only {high[column] - low[column]:.3g} around "
                f"{high[column]:.10g}, which float32 would mostly round away; {remedy}, subtract "
                'the offset, or train with precision="float64"'
            )


def _columns(source: Source, batch: Samples, slots: set[int]) -> Iterator[tuple[int, Buffer]]:
    """The inputs and targets in these slots as (columns, values), with padding left out."""
    model = source.stepper.model
    inputs = model.checked_inputs(batch.x)
    masks = model.checked_masks(batch.mask, inputs)
    arrays = [*inputs, *by_name("y", model.graph.output_names, batch.y)]
    last = [item.channels_last for item in model.graph.inputs]
    for slot in sorted(slots):
        values = arrays[slot].reshape(len(batch), 1) if arrays[slot].ndim < 2 else arrays[slot]
        if np.can_cast(values.dtype, FLOAT32):
            yield slot, np.zeros((0, 1))
            continue
        values = np.moveaxis(values, -1 if slot < len(last) and last[slot] else 1, 0)
        own = masks[slot : slot + 1] if slot < len(masks) else masks
        if real := [m for m in own if m is not None and m.shape == values.shape[1:3]]:
            values = values[:, real[0]]
        yield slot, values.reshape(len(values), -1)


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


def _described(source: Source, slot: int, column: int, count: int) -> tuple[str, str]:
    graph = source.stepper.model.graph
    name = [*graph.input_names, *graph.output_names][slot]
    if slot < len(graph.inputs):
        noun, names, remedy = "feature", source.names.features.get(name, []), _INPUT_REMEDY
    else:
        noun, names, remedy = "target", source.names.targets.get(name, []), _TARGET_REMEDY
    named = len(names) == count
    return f"the {noun} {names[column]!r}" if named else f"{noun} {column} of {name!r}", remedy
