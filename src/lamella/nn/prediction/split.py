"""Predictions that are split over ranks, or written to a file piece by piece."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.array_files import (
    HDF5_RESERVED,
    HDF5_SUFFIXES,
    adding_to_hdf5,
    npy_header,
    renamed,
    replacing_npy,
)
from lamella.core.dtypes import Buffer, DType, Shape, on_disk, sliceable
from lamella.core.errors import ArgumentError, ArgumentTypeError, FileError, ShapeError
from lamella.core.overwriting import PREDICTIONS, Destination, check_not_read, files_behind, overlap
from lamella.core.paths import as_path
from lamella.nn.graph.names import by_name
from lamella.nn.prediction.batches import batch_size_for, inference, operands
from lamella.nn.runnable import Runnable
from lamella.parallel import sharding, world
from lamella.parallel.layout import Layout, Parallel, input_space_axes
from lamella.parallel.planner import ParallelPlanner, Share
from lamella.parallel.world import Communicator

Key = tuple[slice, ...]
#: Which output, where in it, and the values.
Piece = tuple[int, Key, Buffer]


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
    dtypes, read = model.output_dtypes(), [*given, *_listed(mask)]
    if isinstance(out, str | os.PathLike):
        out = Destination(as_path(out), PREDICTIONS)
    if isinstance(out, Destination):
        specs = dict(zip(graph.output_names, map(Spec, shapes, dtypes), strict=True))
        _write(out, specs, read, comm, pieces)
        return None
    if out is None:
        targets = list(map(np.empty, shapes, dtypes))
    else:
        targets = by_name("out", graph.output_names, out)
        with comm.sharing_errors():
            _check_targets(targets, shapes, dtypes, model.dtype)
            _check_apart(targets, read)
    for batch in pieces:
        comm.gather_in_turn(batch, partial(_store, targets, "out"), to_all=True)
    return targets if out is None else None


def _listed(mask: Any) -> list[Any]:
    if isinstance(mask, Mapping):
        return list(mask.values())
    return list(mask) if isinstance(mask, list | tuple) else [mask]


def _check_targets(
    targets: list[Any], shapes: Sequence[Shape], dtypes: Sequence[DType], usual: DType
) -> None:
    if [getattr(item, "shape", None) for item in targets] != shapes:
        raise ShapeError(f"out must be a path, or arrays of the shapes {shapes}")
    for item, needed in zip(targets, dtypes, strict=True):
        locked = isinstance(item, np.ndarray) and not item.flags.writeable
        dtype = getattr(item, "dtype", None)
        if locked or (isinstance(dtype, np.dtype) and dtype.kind != "f"):
            raise ArgumentError(
                f"out must be writable and of a float type, got {'read-only ' * locked}{dtype}"
            )
        if needed != usual and isinstance(dtype, np.dtype) and dtype.itemsize < needed.itemsize:
            raise ArgumentError(f"out must be {needed}, since {dtype} would round these results")


def _check_apart(targets: list[Any], read: list[Any]) -> None:
    if any(itertools.starmap(overlap, itertools.product(targets, read))):
        raise ArgumentError("writing to out would destroy the input; give it an array of its own")
    if any(itertools.starmap(overlap, itertools.combinations(targets, 2))):
        raise ArgumentError("the arrays of out overlap; give each output an array of its own")


def _write(
    out: Destination,
    specs: Mapping[str, Spec],
    read: list[Any],
    comm: Communicator,
    pieces: Iterator[list[Piece]],
) -> None:
    """The leader writes, and all ranks hear of it if that fails."""
    with ExitStack() as stack:
        with comm.sharing_errors():
            check_not_read(out.path, "the input", files_behind(read))
            targets = stack.enter_context(_file(out, specs)) if comm.leads else []
        for batch in pieces:
            comm.gather_in_turn(batch, partial(_store, targets, out.path), to_all=False)
        comm.on_leader(stack.close)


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


def _store(targets: Sequence[Any], name: object, _: int, pieces: Sequence[Piece]) -> None:
    try:
        for slot, key, values in pieces:
            targets[slot][key] = values
    except OSError as error:
        raise FileError(f"cannot write {name}: {error}") from error


@contextmanager
def _file(out: Destination, specs: Mapping[str, Spec]) -> Iterator[list[Any]]:
    """Arrays in a file that takes its name only once it is complete."""
    suffix = out.path.suffix.lower()
    if suffix in HDF5_SUFFIXES:
        names = renamed(specs, HDF5_RESERVED)
        with adding_to_hdf5(out, names) as file:
            yield [
                file.create_dataset(name, spec.shape, spec.dtype)
                for name, spec in zip(names, specs.values(), strict=True)
            ]
    elif suffix == ".npy" and len(specs) == 1:
        (spec,) = specs.values()
        with replacing_npy(out, spec.dtype, spec.shape[1:]) as draft:
            offset = draft.write(npy_header(spec.dtype, spec.shape, out.mark))
            array = np.memmap(draft, spec.dtype, "r+", offset, spec.shape)
            if hasattr(os, "posix_fallocate"):  # Under a memory map, a full disk is a crash.
                os.posix_fallocate(draft.fileno(), 0, os.fstat(draft.fileno()).st_size)
            yield [array]
            array.flush()
    else:
        raise ArgumentError(
            f"out must end in .h5 or .hdf5, or for one output in .npy; got {out.path}"
        )
