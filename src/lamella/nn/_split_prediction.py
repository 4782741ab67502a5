"""Predictions that are split over ranks, or written to a file piece by piece."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core import extras
from lamella.core.array import Spec
from lamella.core.atomic import replacing
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ArgumentError, ArgumentTypeError, FileError, ShapeError
from lamella.core.sliceable import on_disk, sliceable
from lamella.nn._graph import by_name
from lamella.nn._prediction import batch_size_for, inference, operands
from lamella.parallel import replicas, world
from lamella.parallel.layout import Layout, Parallel, input_space_axes
from lamella.parallel.planner import ParallelPlanner, Share
from lamella.parallel.world import Team

_HDF5 = (".h5", ".hdf5")
Key = tuple[slice, ...]
#: Which output, where in it, and the values.
Piece = tuple[int, Key, Buffer]


def predict_in_pieces(
    model: Any,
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
    team = world.ALONE if parallel is None else world.team()
    if not model.built:
        model._checked_inputs(np.broadcast_to(0, x.shape) if on_disk(x) else x)
    graph = model.graph
    inputs = [sliceable(item, "the input") for item in by_name("x", graph.input_names, x)]
    team.require_same_data(f"the shapes {[item.shape for item in inputs]}")
    inputs = graph.checked_inputs(inputs)
    count, masks = len(inputs[0]), model._checked_masks(mask, inputs)
    samples = model._output_shapes([item.shape[1:] for item in inputs])
    shapes = [(count, *shape) for shape in samples]
    layout = Layout(parallel or Parallel(), model, team.size)
    pieces = _pieces(model, layout, team, inputs, masks, shapes, raw, batch_size, device)
    if isinstance(out, str | os.PathLike):
        _write(Path(out), dict(zip(graph.output_names, shapes, strict=True)), model, team, pieces)
        return None
    if out is None:
        targets = [np.empty(shape, model.dtype) for shape in shapes]
    else:
        targets = _checked_targets(by_name("out", graph.output_names, out), shapes)
    for batch in pieces:
        team.hand_over(batch, partial(_store, targets, "out"), to_all=True)
    return targets if out is None else None


def _checked_targets(targets: list[Any], shapes: Sequence[Shape]) -> list[Any]:
    if [getattr(item, "shape", None) for item in targets] != shapes:
        raise ShapeError(f"out must be a path, or arrays of the shapes {shapes}")
    for item in targets:
        locked = isinstance(item, np.ndarray) and not item.flags.writeable
        dtype = getattr(item, "dtype", None)
        if locked or (isinstance(dtype, np.dtype) and dtype.kind != "f"):
            raise ArgumentError(
                f"out must be writable and of a float type, got {'read-only ' * locked}{dtype}"
            )
    return targets


def _write(
    path: Path, shapes: Mapping[str, Shape], model: Any, team: Team, pieces: Iterator[list[Piece]]
) -> None:
    """The leader writes, and all ranks hear of it if that fails."""
    with ExitStack() as stack:
        with team.jointly():
            targets = stack.enter_context(_file(path, shapes, model.dtype)) if team.leads else []
        for batch in pieces:
            team.hand_over(batch, partial(_store, targets, path), to_all=False)
        team.on_leader(stack.close)


def _pieces(
    model: Any,
    layout: Layout,
    team: Team,
    inputs: Sequence[Any],
    masks: Sequence[Buffer | None],
    shapes: Sequence[Shape],
    raw: bool,
    batch_size: int | None,
    device: str | None,
) -> Iterator[list[Piece]]:
    """For each batch, this rank's pieces."""
    key, infer = inference(model, masks, model._activations(raw), device)
    arrays, dtypes = operands(model, inputs, masks)
    axes = [input_space_axes(item) for item in model.graph.inputs] + [()] * len(masks)
    result_axes = [tuple(range(2, len(shape))) for shape in shapes]
    planner, count = ParallelPlanner(layout, team), len(inputs[0])
    step = batch_size_for(inputs, batch_size) * (1 if batch_size else layout.grid(()).extents[0])
    if batch_size is None and model._carries_state():
        step = count or 1  # A second part would go on from where the first one ended.
    for start in range(0, count, step):
        size, shares = min(step, count - start), []
        for values, dtype, space in zip(arrays, dtypes, axes, strict=False):
            whole = (size, *values.shape[1:])
            cells = _moved(layout.key_of_data(whole, space, team.rank), start)
            shares.append(Share(np.asarray(values[cells]), Spec(whole, dtype), space))
        with replicas.kept_alike(team, model):
            results = planner.run(key, infer, shares, result_axes)
        yield [
            (slot, _moved(layout.key_of_data((size, *shape[1:]), space, team.rank), start), values)
            for slot, (shape, space, values) in enumerate(
                zip(shapes, result_axes, results, strict=True)
            )
            if values.size and layout.of_data(shape, space).supplies(team.rank, 0)
        ]


def _moved(key: Key, rows: int) -> Key:
    return (slice(key[0].start + rows, key[0].stop + rows), *key[1:])


def _store(targets: Sequence[Any], name: object, _: int, pieces: Sequence[Piece]) -> None:
    try:
        for slot, key, values in pieces:
            targets[slot][key] = values
    except OSError as error:
        raise FileError(f"cannot write {name}: {error}") from error


@contextmanager
def _file(path: Path, shapes: Mapping[str, Shape], dtype: Any) -> Iterator[list[Any]]:
    """Arrays in a file that takes its name only once it is complete."""
    suffix = path.suffix.lower()
    if suffix not in _HDF5 and (suffix != ".npy" or len(shapes) > 1):
        raise ArgumentError(f"out must end in .h5 or .hdf5, or for one output in .npy; got {path}")
    with replacing(path) as draft:
        if suffix in _HDF5:
            with extras.require("h5py", "hdf5", "writing HDF5").File(draft.name, "w") as file:
                yield [file.create_dataset(name, shape, dtype) for name, shape in shapes.items()]
        else:
            (shape,) = shapes.values()
            array = np.lib.format.open_memmap(draft.name, "w+", dtype, shape)
            if hasattr(os, "posix_fallocate"):  # Under a memory map, a full disk is a crash.
                os.posix_fallocate(draft.fileno(), 0, os.fstat(draft.fileno()).st_size)
            yield [array]
            array.flush()
