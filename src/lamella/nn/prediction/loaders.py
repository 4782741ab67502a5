"""Predicting for another library's data set or loader, and what such a one must give a model."""

import itertools
from collections.abc import Iterator
from typing import Any

from lamella.core import loaders
from lamella.core.errors import ArgumentError
from lamella.core.loaders import Pattern, Record, Slots
from lamella.nn.prediction.data_sets import joined_results, with_channel_axes
from lamella.nn.runnable import Runnable
from lamella.nn.symbol import Input

_SAMPLES_AT_ONCE = 32


def slots_of(model: Runnable, needs_targets: bool | None = None) -> Slots:
    if not model.built:
        return Slots(needs_targets=needs_targets)
    graph = model.graph
    inputs = dict(zip(graph.input_names, map(_patterns, graph.inputs), strict=True))
    return Slots(inputs, graph.output_names, needs_targets)


def is_loader(model: Runnable, x: Any) -> bool:
    slots = slots_of(model)
    several = len(slots.inputs) > 1 and isinstance(x, list | tuple)
    return not several and loaders.is_loader(x, slots)


def predict_loader(model: Runnable, loader: Any, mask: Any, out: Any, **options: Any) -> Any:
    """`predict` for all samples, in the loader's order. Their labels are ignored."""
    if mask is not None or out is not None:
        raise ArgumentError("mask= and out= are for arrays; hand predict the loader's batches")
    parts = []
    for batch in _batches(loader, slots_of(model), options["batch_size"] or _SAMPLES_AT_ONCE):
        x, own = (_of_role(role, batch) for role in ("x", "mask"))
        parts.append(model.predict(with_channel_axes(model, x), mask=own, **options))
    if not parts:
        raise ArgumentError("there are no samples")
    try:
        return joined_results(parts)
    except ValueError:
        raise ArgumentError(
            "the results differ in shape, so they are no one array; predict batch by batch"
        ) from None


def _batches(loader: Any, slots: Slots, size: int) -> Iterator[Record]:
    items = (loaders.records(item, slots) for item in loaders.items_of(loader))
    if (first := next(items, None)) is None:
        return
    if loaders.gives_batches(loader, first[0], slots):
        yield from (loaders.joined(x, batched=True) for x in itertools.chain([first], items))
        return
    samples = itertools.chain(first, itertools.chain.from_iterable(items))
    for _, alike in itertools.groupby(samples, loaders.shapes_of):
        while some := list(itertools.islice(alike, size)):
            yield loaders.joined(some, batched=False)


def _of_role(role: str, batch: Record) -> Any:
    found = {name: values for (own, name), values in batch.items() if own == role}
    return found.get(None, found or None)


def _patterns(item: Input) -> list[Pattern]:
    """Its shape, that of the images for a flat input, and that without a lone channel."""
    shape = item.data_shape
    if item.type.image:
        return [shape, item.type.image[0]]
    if item.shape[:1] == (1,):
        return [shape, shape[:-1] if item.channels_last else shape[1:]]
    return [shape]
