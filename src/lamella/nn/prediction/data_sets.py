"""A data set's batches as a model's inputs. Any object with its `batches` will do."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.nn.masks import TIME_AXIS
from lamella.nn.prediction.batches import batch_size_for
from lamella.nn.prediction.columns import arranged
from lamella.nn.prediction.gaps import NewGaps
from lamella.nn.runnable import Runnable
from lamella.nn.symbol import Input

# Of the usual size. Files are read and written faster in blocks than batch by batch.
_BATCHES_IN_A_BLOCK = 8


def is_data_set(x: Any) -> bool:
    return hasattr(x, "batches") and hasattr(x, "feature_names")


def predict_data_set(
    model: Runnable, data: Any, mask: Any, batch_size: int | None, out: Any, options: dict[str, Any]
) -> Any:
    """`predict` for all samples in their order, with columns matched by name. It may stream."""
    if mask is not None:
        raise ArgumentError("a data set brings its own mask; make it with Dataset(..., mask=)")
    if out is not None:
        raise ArgumentError(
            "out= is for arrays; of a data set, hand the predictions for its batches to "
            "lm.data.write, or use `lamella predict`"
        )
    if not len(data):
        raise ArgumentError("there are no samples")
    options = options | {"batch_size": batch_size}
    parts = [
        model.predict(x, mask=own, **options)
        for x, own in input_blocks(model, data, batch_size, data.feature_names)
    ]
    return joined_results(parts)


def joined_results(parts: list[Any]) -> Any:
    """Those of `predict` for blocks of samples, end to end."""
    if isinstance(parts[0], Mapping):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    return _joined(parts)


def input_blocks(
    model: Runnable, data: Any, batch_size: int | None, names: Any = None, folds: int = 1
) -> Iterator[tuple[Any, Any]]:
    """`x` and `mask` for `predict`, some batches at a time. With `names`, columns go by name.

    A block that `folds` models share holds as many batches for each.
    """
    if batch_size is None and model.carries_state():
        rows = len(data)  # A second part would go on from where the first one ended.
    else:
        with closing(data.batches(1)) as batches:
            first = next(batches).x
        samples = list(first.values()) if isinstance(first, Mapping) else [first]
        size = batch_size_for(samples, batch_size)
        rows = max(_BATCHES_IN_A_BLOCK * batch_size_for(samples, None) // size, 1) * size * folds
    gaps = NewGaps(model)
    with closing(data.batches(rows)) as batches:
        for batch in batches:
            x = with_channel_axes(model, _matched(model, batch.x, names))
            gaps.check(x)
            yield x, batch.mask


def _matched(model: Runnable, x: Any, names: Any) -> Any:
    if not (names and model.feature_names):
        return x
    inputs = model.graph.input_names
    named = names if isinstance(names, Mapping) else {inputs[0]: names}
    return arranged("feature", x, inputs, named, model.feature_names)


def _joined(parts: list[Buffer]) -> Buffer:
    """Sequences are padded batch by batch, so their results may differ in length."""
    if parts[0].ndim <= TIME_AXIS:
        return np.concatenate(parts)
    *leading, longest = max(part.shape[1 : TIME_AXIS + 1] for part in parts)
    shape = (sum(map(len, parts)), *leading, longest, *parts[0].shape[TIME_AXIS + 1 :])
    whole, start = np.zeros(shape, parts[0].dtype), 0
    for part in parts:
        whole[start : start + len(part), :, : part.shape[TIME_AXIS]] = part
        start += len(part)
    return whole


def with_channel_axes(model: Runnable, x: Any) -> Any:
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
