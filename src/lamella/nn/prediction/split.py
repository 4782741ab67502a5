"""Predictions that are split over ranks, or written to a file batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, Shape, on_disk, sliceable
from lamella.core.errors import ArgumentTypeError
from lamella.nn.graph.names import by_name
from lamella.nn.prediction.batches import batch_size_for, inference, operands
from lamella.nn.prediction.samples import Key
from lamella.nn.prediction.targets import Piece, deliver
from lamella.nn.runnable import Runnable
from lamella.parallel import sharding, world
from lamella.parallel.layout import Layout, Parallel, input_space_axes
from lamella.parallel.planner import ParallelPlanner, Share
from lamella.parallel.world import Communicator


def predict_in_pieces(
    model: Runnable,
    x: Any,
    mask: Any,
    raw: bool,
    batch_size: int | None,
    device: str | None,
    parallel: Any,
    out: Any,
) -> list[Any] | None:
    """Every rank gets the whole results, unless they go to `out`."""
    if not isinstance(parallel, Parallel | None):
        raise ArgumentTypeError(f"parallel takes an lm.Parallel, got {parallel!r}")
    comm = world.SINGLE_RANK if parallel is None else world.communicator()
    if not model.built:
        model.checked_inputs(np.broadcast_to(0, x.shape) if on_disk(x) else x)
    graph = model.graph
    given = by_name("x", graph.input_names, x)
    inputs = [sliceable(item, "the input") for item in given]
    comm.require_same_data(f"the shapes {[item.shape for item in inputs]}")
    inputs = graph.checked_inputs(inputs)
    count, masks = len(inputs[0]), model.checked_masks(mask, inputs)
    samples = model.output_shapes([item.shape[1:] for item in inputs])
    shapes = [(count, *shape) for shape in samples]
    layout = Layout(parallel or Parallel(), model, comm.size)
    pieces = _pieces(model, layout, comm, inputs, masks, shapes, raw, batch_size, device)
    specs = list(map(Spec, shapes, model.output_dtypes()))
    return deliver(model, specs, lambda _: pieces, out, [*given, *_listed(mask)], comm)


def _listed(mask: Any) -> list[Any]:
    if isinstance(mask, Mapping):
        return list(mask.values())
    return list(mask) if isinstance(mask, list | tuple) else [mask]


def _pieces(
    model: Runnable,
    layout: Layout,
    comm: Communicator,
    inputs: Sequence[Any],
    masks: Sequence[Buffer | None],
    shapes: Sequence[Shape],
    raw: bool,
    batch_size: int | None,
    device: str | None,
) -> Iterator[list[Piece]]:
    """For each batch, this rank's pieces."""
    key, infer = inference(model, masks, model.activation_names(raw), device)
    arrays, dtypes = operands(model, inputs, masks)
    axes = [input_space_axes(item) for item in model.graph.inputs] + [()] * len(masks)
    result_axes = [tuple(range(2, len(shape))) for shape in shapes]
    planner, count = ParallelPlanner(layout, comm), len(inputs[0])
    step = batch_size_for(inputs, batch_size) * (1 if batch_size else layout.grid(()).extents[0])
    if batch_size is None and model.carries_state():
        step = count or 1  # A second part would go on from where the first one ended.
    for start in range(0, count, step):
        size, shares = min(step, count - start), []
        for values, dtype, space in zip(arrays, dtypes, axes, strict=False):
            whole = (size, *values.shape[1:])
            cells = _moved(layout.key_of_data(whole, space, comm.rank), start)
            shares.append(Share(np.asarray(values[cells]), Spec(whole, dtype), space))
        with sharding.synchronized(comm, model):
            results = planner.run(key, infer, shares, result_axes)
        yield [
            (slot, _moved(layout.key_of_data((size, *shape[1:]), space, comm.rank), start), values)
            for slot, (shape, space, values) in enumerate(
                zip(shapes, result_axes, results, strict=True)
            )
            if values.size and layout.of_data(shape, space).supplies(comm.rank, 0)
        ]


def _moved(key: Key, rows: int) -> Key:
    return (slice(key[0].start + rows, key[0].stop + rows), *key[1:])
