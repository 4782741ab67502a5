"""Decides whether a sample is predicted whole, in exact tiles or in blended windows."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ArgumentError, OutOfMemoryError, ShapeError, UnknownSizeError
from lamella.core.notices import log_notice
from lamella.nn.graph.names import by_name
from lamella.nn.mode import in_mode
from lamella.nn.prediction.batches import ACTIVATIONS
from lamella.nn.prediction.blending import Blending
from lamella.nn.prediction.blocks import Block
from lamella.nn.prediction.room import fits, peak, room_for
from lamella.nn.prediction.samples import as_batch, is_lazy, read_padded
from lamella.nn.prediction.sizes import Sizes
from lamella.nn.runnable import Runnable
from lamella.parallel.tiles.choice import choose
from lamella.parallel.tiles.forms import Box
from lamella.parallel.tiles.running import Reader, Share, Tiles
from lamella.parallel.tiles.stages import Obstacle, Stages, stages_of
from lamella.primitives.sample_norm import GroupNorm

#: The elements in a batch of windows or of padded samples.
_BATCH_ELEMENTS = 2**17
#: The edge of a window that nobody has chosen, by the number of spatial axes.
_USUAL_WINDOW, _SMALLEST_WINDOW = {1: 2**16, 2: 1024, 3: 128}, 16

_Run = Callable[[Reader], Iterator[Share]]


class Tiling:
    """Call `prepare`, and then `blocks`. With `any_size`, declared lengths are not held to."""

    def __init__(
        self,
        model: Runnable,
        x: Any,
        raw: bool,
        batch_size: int | None,
        device: str | None,
        *,
        any_size: bool = False,
    ) -> None:
        if not model.built:
            model.checked_inputs(np.broadcast_to(0, x.shape) if is_lazy(x) else x)
        graph = model.graph
        self.given = by_name("x", graph.input_names, x)
        batches = list(map(as_batch, self.given, graph.inputs))
        pairs = zip(self.given, batches, strict=True)
        self.has_new_axes = any(len(np.shape(old)) != len(new.shape) for old, new in pairs)
        with in_mode(any_lengths=any_size):
            self._inputs = graph.checked_inputs(batches)
        self._any_size = any_size
        self._model, self._count = model, self._inputs[0].shape[0]
        self._activations = model.activation_names(checks.flag("raw", raw))
        self._batch_size = (
            None if batch_size is None else checks.integer("batch_size", batch_size, 1)
        )
        self.sizes = Sizes(model, [item.shape[1:] for item in self._inputs], raw, device)
        #: The size with its padding, if the model can take a whole sample, and the outputs for one.
        self._padded: Shape | None = None
        self._specs: list[Spec] = []
        #: The caller's, unless it holds the whole sample.
        self._tile: Shape | None = None

    def fits_at_once(self) -> bool:
        """With all its results. A `batch_size` that is too large is the caller's to change."""
        sizes = self.sizes
        specs = sizes.remembered("specs", lambda: sizes.program(sizes.size).results, rough=True)
        results = self._count * sum(value.spec.nbytes for value in specs)
        return fits(sizes, sizes.size, more=results if self._count > 1 else 0)

    def can_pad(self) -> bool:
        """Whether the model refuses the sample's size, but takes it with padding."""
        if self._model.carries_state() or not self._count:
            return False
        with suppress(Exception):
            self.sizes.can_be_recorded()
            padded = self.sizes.fitted(self.sizes.size)
            return padded != self.sizes.size and self.sizes.cropped(padded) is not None
        return False

    def unknown_size(self) -> UnknownSizeError | None:
        """Unasked, we do not pad where the original of an imported net has an answer of its own."""
        try:
            self.sizes.results(self.sizes.size)
        except ShapeError as error:
            if isinstance(error, UnknownSizeError):
                return error
        return None

    def prepare(self, tile: Any) -> list[Spec]:
        """The shapes and the types of the results."""
        sizes, size = self.sizes, self.sizes.size
        if self._model.carries_state():
            raise ArgumentError("a stateful model cannot be tiled; give it the steps part by part")
        if tile is not None and (tile := _checked_tile(tile, size)) != size:
            self._tile = tile
        recordable = sizes.can_be_recorded()
        unknown = recordable and self.unknown_size()
        if unknown and not self._any_size:
            raise unknown
        other = [axis for axis, n in enumerate(sizes.declared) if n not in (None, size[axis])]
        if not any(map(sizes.is_rigid, other)) and (recordable or not self._tile):
            try:
                self._padded, self._specs = self._whole()
            except ArgumentError:
                if not self._tile:  # Windows may still serve, as for a table of positions.
                    raise
        if self._padded is None or (self._tile and not self._local()[0]):
            own = Blending(sizes, self._window(self._tile), None).specs
            # A net may round the whole sample's size up, where it keeps that of a window.
            self._specs = list(map(_smaller, own, self._specs or own))
        elif unknown:
            log_notice(
                f"samples of size {size} are padded to {self._padded}, so the results near their "
                f"ends may differ from those of the original net: {unknown}"
            )
        return [Spec((self._count, *spec.shape[1:]), spec.dtype) for spec in self._specs]

    def blocks(self, untouched: int = 0) -> Iterator[Block]:
        """`untouched` bytes are allocated for the results, and will be written."""
        names, whole = self._model.graph.output_names, self._padded
        if not self._count:
            return
        if whole is not None and not self._tile and fits(self.sizes, whole, untouched=untouched):
            shares = self._whole_samples(whole)
        else:
            shares = self._in_parts(room_for(self.sizes, untouched))
        for slot, region, values, done in shares:
            limits = (self._count, *self._specs[slot].shape[1:])
            key = [slice(a[0], min(a[-1] + 1, n)) for a, n in zip(region, limits, strict=True)]
            if all(part.start < part.stop for part in key):
                own = tuple(slice(part.stop - part.start) for part in key)
                yield Block(names[slot], tuple(key), values[own], done)

    # The three ways.

    def _whole_samples(self, size: Shape) -> Iterator[Share]:
        shapes, step = self.sizes.shapes_at(size), self._batch(size)
        for start in range(0, self._count, step):
            rows = range(start, min(start + step, self._count))
            inputs = [self._read(rows, n, tuple(map(range, x))) for n, x in enumerate(shapes)]
            for slot, values in enumerate(self.sizes.run(inputs)):
                yield slot, (rows, *map(range, values.shape[1:])), values, rows.stop / self._count

    def _in_parts(self, room: int) -> Iterator[Share]:
        stages, reason = self._local()
        tiles = None
        if stages:
            cells = self._cells_of_tile(stages) if self._tile else None
            make = partial(_exact_tiles, stages, room, cells)
            tiles = self.sizes.remembered(("tiles", stages, room, cells), make)
            reason = reason or f"exact tiles need more than the {_megabytes(room)} that are free"
        planner = self._model.predict_planner
        run = partial(tiles.run, planner=planner) if tiles else self._blended(room, reason)
        for row in range(self._count):
            rows = range(row, row + 1)
            for slot, region, values, done in run(partial(self._read, rows)):
                yield slot, (rows, *region[1:]), values, (row + done) / self._count

    def _local(self) -> tuple[Stages | None, str | None]:
        """The stages for exact tiles, and why they cut fewer axes, where that would surprise."""
        sizes, size, tile = self.sizes, self._padded, self._tile
        if sizes.opaque:
            return None, "a layer reads values, which hides how far the net looks"
        if size is None:
            return None, None if tile else "the model takes only its own size"
        wanted, reason = self._wanted_axes(), None
        # The first axis is the best to go along, since it is the slowest in memory and in files.
        axes = sorted(wanted, key=lambda axis: -size[axis] * (2 if axis == wanted[0] else 1))
        while axes:
            found = sizes.remembered(("stages", size, *axes), partial(self._stages, size, axes))
            if isinstance(found, Stages):
                return found, reason
            reason = f"{_named(found)} needs all of the sample at once"
            if tile and axes[found.cut] in self._cut_axes():
                # Windows are usual for instance norm. With another op, the net may seem local.
                usual = found.call and isinstance(found.call.op, GroupNorm)
                return None, None if usual else reason
            del axes[found.cut]
        return None, reason

    def _cells_of_tile(self, stages: Stages) -> int:
        """Along the axes that the stages cut."""
        assert self._tile is not None
        main = next(iter(self.sizes.inputs))
        cut = {digit.axis for _, digit in stages.forms[stages.program.inputs[main]].present()}
        pairs = zip(self._tile, self.sizes.inputs[main], strict=True)
        return math.prod(length for length, course in pairs if course.axis in cut)

    def _stages(self, size: Shape, axes: Sequence[int]) -> Stages | Obstacle:
        program, inputs = self.sizes.program(size), self.sizes.inputs.items()
        return stages_of(program, {program.inputs[n]: [x[a].axis for a in axes] for n, x in inputs})

    def _blended(self, room: int, reason: str | None) -> _Run:
        sizes, tile = self.sizes, self._tile
        for name, spec in zip(self._model.graph.output_names, self._specs, strict=True):
            if spec.dtype.kind != "f":
                raise ArgumentError(
                    f"the net is not local, so its windows must be averaged, but output {name!r} "
                    f"holds {spec.dtype} values; let the model give scores instead"
                )
        window = self._window(tile)
        while not tile and not sizes.opaque and peak(sizes, window) > room / 2:
            axis = max(self._cut_axes(), key=window.__getitem__)
            smaller = self._window((*window[:axis], window[axis] // 2, *window[axis + 1 :]))
            if smaller == window or smaller[axis] < _SMALLEST_WINDOW:
                break
            window = smaller
        if reason:
            remedy = "" if tile else "; give tile= the size that the net was trained on"
            log_notice(
                f"{reason}, so windows of {window} are blended, and the results differ from those "
                f"for the whole sample{remedy}"
            )
        blending, batch = Blending(sizes, window, self._specs), self._batch(window)
        left = room // 2 if sizes.opaque else room - batch * peak(sizes, window)
        return partial(blending.run, activate=self._activated, memory=left, batch=batch)

    # What they ask.

    def _whole(self) -> tuple[Shape, list[Spec]]:
        """The size with its padding, and the outputs without."""
        sizes = self.sizes
        padded = sizes.fitted(sizes.size)
        # Where padding is no remedy, the model says what is wrong.
        return padded, sizes.cropped(padded) or sizes.results(sizes.size)

    def _wanted_axes(self) -> list[int]:
        tile = self._tile
        return [axis for axis, n in enumerate(self.sizes.size) if n > (tile[axis] if tile else 1)]

    def _cut_axes(self) -> list[int]:
        """Those that the tile is shorter than, and that all outputs have."""
        sizes, tile, wanted = self.sizes, self._tile, self._wanted_axes()
        axes = [axis for axis in wanted if all(own[axis] for own in sizes.courses)]
        if axes or not wanted:
            return axes
        names = zip(self._model.graph.output_names, sizes.courses, strict=True)
        name = next(name for name, own in names if not own[wanted[0]])
        refusal = (
            f"the model cannot be tiled, since its output {name!r} has no spatial axes that follow "
            "the input's; predict smaller samples, or use model.cut to keep only outputs that do"
        )
        if tile or sizes.opaque or self._padded is None:
            raise ShapeError(refusal)
        needed = _megabytes(peak(sizes, self._padded))
        raise OutOfMemoryError(f"cannot allocate {needed} for a step of the model, and {refusal}")

    def _window(self, tile: Shape | None) -> Shape:
        sizes, axes = self.sizes, self._cut_axes()
        usual = _USUAL_WINDOW.get(len(axes), _SMALLEST_WINDOW)
        window = []
        for axis, (length, declared) in enumerate(zip(sizes.size, sizes.declared, strict=True)):
            wanted = tile[axis] if tile else declared if declared != length else None
            if sizes.is_rigid(axis):
                assert declared is not None
                if declared != length and not all(own[axis] for own in sizes.courses):
                    self._model.graph.checked_inputs(self._inputs)
                window.append(declared)
            else:
                window.append(min(wanted or usual, length) if axis in axes else length)
        return sizes.fitted(tuple(window))

    def _read(self, rows: range, slot: int, box: Box) -> Buffer:
        return read_padded(self._inputs[slot], (rows, *box[1:]), self.sizes.dtypes[slot])

    def _activated(self, slot: int, logits: Buffer) -> Buffer:
        name = self._activations[slot]
        return logits if name is None else np.array(ACTIVATIONS[name](logits))

    def _batch(self, size: Shape) -> int:
        if self.sizes.opaque:  # What it reads may be a number for the whole batch.
            return self._batch_size or 1
        elements = sum(map(math.prod, self.sizes.shapes_at(size)))
        return self._batch_size or max(_BATCH_ELEMENTS // (elements or 1), 1)


def _exact_tiles(stages: Stages, room: int, tile_cells: int | None) -> Tiles | None:
    choice = choose(stages, room, tile_cells)
    return choice and Tiles(stages, choice)


def _smaller(first: Spec, second: Spec) -> Spec:
    return Spec(tuple(map(min, first.shape, second.shape)), first.dtype)


def _checked_tile(tile: Any, size: Shape) -> Shape:
    """No longer than the sample. None stands for the whole of an axis."""
    if not size:
        raise ShapeError(
            "tile= is for signals, images and volumes; these samples have no such axes"
        )
    lengths = list(tile) if checks.is_sequence(tile) else [tile] * len(size)
    if len(lengths) != len(size):
        raise ShapeError(
            f"tile takes a length for each of the {len(size)} spatial axes of a sample, {size}, "
            f"without the batch and the channels; got {tile!r}"
        )
    pairs = zip(lengths, size, strict=True)
    return tuple(n if own is None else min(checks.integer("tile", own, 1), n) for own, n in pairs)


def _named(obstacle: Obstacle) -> str:
    if obstacle.call is None:
        return "an output"
    path = ".".join(obstacle.call.origin.path)
    return f"layer {path!r}" if path else obstacle.call.op.name


def _megabytes(nbytes: int) -> str:
    return f"{nbytes // 10**6:,} MB"
