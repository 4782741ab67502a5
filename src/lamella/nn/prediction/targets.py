"""Where predictions go that come piece by piece: to new arrays, to the caller's, or to a file."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, BinaryIO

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
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import ArgumentError, FileError, ShapeError
from lamella.core.layout import element_strides, row_major
from lamella.core.memory import require_room
from lamella.core.overwriting import PREDICTIONS, Destination, check_not_read, files_behind, overlap
from lamella.core.paths import as_path
from lamella.nn.graph.names import by_name
from lamella.nn.prediction.samples import Key, WithAxes
from lamella.nn.runnable import Runnable
from lamella.parallel.world import Communicator

#: Which output, where in it, and the values.
Piece = tuple[int, Key, Buffer]
# A map counts against a limit on address space, so only so much of a file is mapped at a time.
_MAPPED_BYTES = 2**24


def deliver(
    model: Runnable,
    specs: Sequence[Spec],
    pieces: Callable[[int], Iterator[list[Piece]]],
    out: Any,
    read: list[Any],
    comm: Communicator,
) -> list[Any] | None:
    """`pieces` is told how many bytes of memory they will fill. `read` is what they come from."""
    names = model.graph.output_names
    if isinstance(out, str | os.PathLike):
        out = Destination(as_path(out), PREDICTIONS)
    if isinstance(out, Destination):
        _write(out, dict(zip(names, specs, strict=True)), read, comm, pieces(0))
        return None
    with comm.sharing_errors():
        if out is None:
            remedy = "give out= a path or an array on disk, or use predict_blocks"
            require_room(sum(spec.nbytes for spec in specs), "the results", remedy)
            given = targets = [np.empty(*spec) for spec in specs]
        else:
            given = by_name("out", names, out)
            targets = list(map(_with_shape, given, specs))
            _check_targets(given, targets, specs, model.dtype)
            _check_apart(given, read)
    for batch in pieces(sum(item.nbytes for item in given if type(item) is np.ndarray)):
        comm.gather_in_turn(batch, partial(_store, targets, "out"), to_all=True)
    return targets if out is None else None


def _with_shape(target: Any, spec: Spec) -> Any:
    """It may lack the batch axis of a single sample, and then the axis of a single channel."""
    shape = tuple(getattr(target, "shape", ()))
    missing = len(spec.shape) - len(shape)
    is_short = len(shape) > 0 < missing and (1,) * missing + shape == spec.shape
    return WithAxes(target, range(missing)) if is_short else target


def _check_targets(
    given: list[Any], targets: list[Any], specs: Sequence[Spec], usual: DType
) -> None:
    shapes = [spec.shape for spec in specs]
    if [getattr(item, "shape", None) for item in targets] != shapes:
        raise ShapeError(f"out must be a path, or arrays of the shapes {shapes}")
    for item, (_, needed) in zip(given, specs, strict=True):
        locked = isinstance(item, np.ndarray) and not item.flags.writeable
        dtype = getattr(item, "dtype", None)
        if locked or (isinstance(dtype, np.dtype) and dtype.kind not in ("f", needed.kind)):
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
            draft.truncate(offset + spec.nbytes)
            if hasattr(os, "posix_fallocate"):  # Under a memory map, a full disk is a crash.
                os.posix_fallocate(draft.fileno(), 0, os.fstat(draft.fileno()).st_size)
            yield [_NpyArray(draft, offset, spec)]
    else:
        raise ArgumentError(
            f"out must end in .h5 or .hdf5, or for one output in .npy; got {out.path}"
        )


class _NpyArray:
    """The array in a .npy file, for writing boxes of it."""

    def __init__(self, file: BinaryIO, offset: int, spec: Spec) -> None:
        self._file, self._offset, self._spec = file, offset, spec
        steps = element_strides(spec.shape, row_major(len(spec.shape)))
        self._strides = [step * spec.dtype.itemsize for step in steps]

    def __setitem__(self, key: Key, values: Buffer) -> None:
        self._put(tuple(part.start for part in key), values)

    def _put(self, corner: Shape, values: Buffer) -> None:
        dtype = self._spec.dtype
        span = int(np.dot(np.subtract(values.shape, 1), self._strides)) + dtype.itemsize
        if span > _MAPPED_BYTES:
            axis = next(axis for axis, extent in enumerate(values.shape) if extent > 1)
            half = values.shape[axis] // 2
            first, second = np.split(values, [half], axis)
            self._put(corner, first)
            self._put((*corner[:axis], corner[axis] + half, *corner[axis + 1 :]), second)
        elif values.size:
            start = self._offset + int(np.dot(corner, self._strides))
            mapped = np.memmap(self._file, np.uint8, "r+", start, span)
            np.ndarray(values.shape, dtype, mapped, 0, self._strides)[...] = values
