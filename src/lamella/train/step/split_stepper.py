"""One batch through a model that is split over ranks. Each rank reads and checks only its share."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lamella.core import random
from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, Shape, as_numbers, sliceable
from lamella.core.errors import ArgumentError, ShapeError
from lamella.data import Dataset, Samples
from lamella.data.columns import Box
from lamella.data.fields import keyed, with_cells_unknown
from lamella.nn.interface import by_name
from lamella.ops.loss_targets import cells_of, product_of
from lamella.parallel import launcher, sharding, world
from lamella.parallel.layout import Layout, Parallel, grid_of, input_space_axes
from lamella.parallel.placement import CHANNEL, FILTER, SAMPLE, SPACE
from lamella.parallel.planner import Axes, ParallelPlanner, Share
from lamella.train.step import checking
from lamella.train.step.batch import Batch
from lamella.train.step.forward_backward import StepRequest
from lamella.train.step.stepper import Stepper


@dataclass(slots=True)
class SharedBatch(Batch):
    """A rank's cells of a batch of `total` samples. It may have its own rows, or all."""

    total: int = 0
    #: For each input and then each target: a whole sample's spatial axes, and their extents.
    space: Sequence[dict[int, int]] = ()

    def __len__(self) -> int:
        return self.total

    def parts(self, size: int) -> Iterator[Batch]:
        for start in range(0, self.total, size):
            part = self.rows(slice(start, start + size))
            yield replace(part, total=len(part.inputs[0]))  # type: ignore[call-arg]


class SplitStepper(Stepper):
    def __init__(self, parallel: Parallel, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.parallel, self.comm = parallel, world.communicator()
        self._grid = grid_of(parallel, range(world.size()))
        self._place = self._grid.coordinates(world.rank())
        # Where srun sets up MPI by default, a task farm differs from an MPI job only in these.
        command = sys.argv[1:] if launcher.by_slurm() else ""
        if not self.comm.all_equal(
            job := f"{self.optimizer!r} on {self.objectives} {command}".strip()
        ):
            raise ArgumentError(
                f"the ranks are to train one model, but differ in their optimizer, loss or "
                f"arguments: rank {self.comm.rank} has {job}; {launcher.TASK_FARM}"
            )

    @cached_property
    def _parallel_planner(self) -> ParallelPlanner:
        """It is made once the model is built."""
        layout = Layout(self.parallel, self.model, self.comm.size)
        return ParallelPlanner(layout, self.comm, self.planner.options)

    def gather(self, *, everywhere: bool = True) -> None:
        if self.model.built:
            sharding.gather(self.comm, sharding.weights_of(self.model))
            sharding.gather(self.comm, self._parallel_planner.shards.chosen, everywhere=everywhere)

    @contextmanager
    def checking_share(self, total: int | None = None) -> Iterator[None]:
        rows = None if total is None else np.arange(total)[self._rows(total)]
        with (
            self.comm.sharing_errors(f"in the share of rank {self.comm.rank}"),
            checking.locating_errors("", rows),
        ):
            yield

    def checked(self, x: Any, y: Any, weights: Any, mask: Any = None) -> Batch:
        """The arrays may be memory maps or HDF5 data sets, of which only the share is read."""
        if not self.model.built and not isinstance(x, Mapping):
            self.model.checked_inputs(_blank(sliceable(x, "the input").shape))
        graph, (y, mask) = self.model.graph, with_cells_unknown(y, mask)
        inputs = [sliceable(item, "the input") for item in by_name("x", graph.input_names, x)]
        targets = [sliceable(item, "the targets") for item in by_name("y", graph.output_names, y)]
        self.comm.require_same_data(f"the shapes {[item.shape for item in inputs + targets]}")
        graph.check_batch([item.shape for item in inputs])
        total, masks = len(inputs[0]), self.model.checked_masks(mask, inputs)
        weights = None if weights is None else sliceable(weights, "the weights")
        for item in (*targets, *([] if weights is None else [weights])):
            if item.shape[:1] != (total,):
                raise ShapeError(
                    f"{total} samples came with targets or weights of shape {item.shape}"
                )
        shapes = [item.shape[1:] for item in inputs + targets]
        rows, boxes = self._rows(total), self._boxes(shapes, mask is not None)
        parts = [item[rows, *box] for item, box in zip(inputs + targets, boxes, strict=True)]
        if mask is not None:
            named = zip(graph.input_names, masks, strict=True)
            mask = {name: None if values is None else values[rows] for name, values in named}
        with self.checking_share(total):
            return self._shared(
                parts, shapes, total, weights if weights is None else weights[rows], mask
            )

    def read_options(self, data: Dataset, *, every_row: bool) -> dict[str, Any]:
        self.comm.require_same_data(f"{len(data)} samples of the shape {data.shapes}")
        if not self.model.built and not isinstance(data.shapes, Mapping):
            shape: Any = (1, *data.shapes)
            self.model.checked_inputs(next(data.batches(1)).x if None in shape else _blank(shape))
        graph, shapes = self.model.graph, self._in_order(data.shapes, data.label_shape)
        boxes, count = self._boxes(shapes, _is_masked(data)), len(graph.inputs)
        return {
            "x_box": _keyed_like(data.shapes, graph.input_names, boxes[:count]),
            "y_box": _keyed_like(data.label_shape, graph.output_names, boxes[count:]),
            "part": (0, 1) if every_row else (self._place[SAMPLE], self._grid.extents[SAMPLE]),
        }

    def checked_samples(self, given: Samples, data: Dataset) -> Batch:
        parts = self._in_order(given.x, given.y)
        shapes = self._in_order(data.shapes, data.label_shape)
        if _is_masked(data):
            shapes = [values.shape[1:] for values in parts]
        return self._shared(parts, shapes, given.total or 0, given.weights, given.mask)

    def own_share(self, batch: Batch) -> Batch | None:
        """Ranks that hold copies leave them to the first."""
        assert isinstance(batch, SharedBatch)
        layout = self._parallel_planner.layout
        for values, space in zip(batch.targets, batch.space[len(batch.inputs) :], strict=True):
            cut = layout.of_data(_whole_shape(batch.total, values, space), tuple(space)).dimensions
            if any(self._place[d] for d in (FILTER, CHANNEL, *SPACE) if d not in cut):
                return None
        return batch.rows(self._rows(batch.total)) if len(batch.inputs[0]) == batch.total else batch

    def run(self, request: StepRequest) -> list[Buffer]:
        # A key that one rank has drawn alone would give copies of a value different dropout.
        if not self.comm.all_equal(random.state()):
            random.load_state(self.comm.broadcast(random.state()))
        with sharding.synchronized(self.comm, self.model):
            results = self._run_share(request)
        if request.train and self.model.layer_inventory().hooked:  # Hooks see whole weights.
            sharding.gather(self.comm, sharding.weights_of(self.model))
        return results

    def _run_share(self, request: StepRequest) -> list[Buffer]:
        batch = request.batch
        assert isinstance(batch, SharedBatch)
        batch = self._with_the_same_masks(batch)
        key, function, arrays, dtypes = self.planner_arguments(request._replace(batch=batch))
        rows = self._rows(batch.total) if len(batch.inputs[0]) == batch.total else slice(None)
        spaces, grids = [*batch.space], batch.space[len(batch.inputs) :]
        spaces += [] if batch.weights is None else [_on_grid(batch.weights, grids[0])]
        spaces += [{} for mask in batch.masks if mask is not None]
        masks = zip(batch.target_masks, grids, strict=False)
        spaces += [_on_grid(mask, grid) for mask, grid in masks if mask is not None]
        spaces += [{}] * (len(arrays) - len(spaces))
        shares = [
            Share(
                values[rows] if values.ndim else values,
                Spec(_whole_shape(batch.total, values, space), dtype),
                tuple(space),
            )
            for values, dtype, space in zip(arrays, dtypes, spaces, strict=True)
        ]
        outputs = [tuple(range(2, 2 + len(space))) for space in grids]
        return self._parallel_planner.run(
            key, function, shares, outputs if request.results == "outputs" else ()
        )

    def _with_the_same_masks(self, batch: SharedBatch) -> SharedBatch:
        """All ranks run one program, although only some may have met a target that is NaN."""
        if all(len(output.shape) < 2 for output in self.model.graph.outputs):
            return batch
        own = batch.target_masks or [None] * len(batch.targets)
        ranks = self.comm.allgather([0 if mask is None else mask.ndim for mask in own])
        masks = []
        for values, mask, ndim in zip(batch.targets, own, np.max(ranks, axis=0), strict=True):
            if ndim > (0 if mask is None else mask.ndim):
                shape = values.shape if ndim == values.ndim else cells_of(values.shape)
                axes = values.ndim + (values.dtype.kind != "f")
                mask = product_of(mask, np.ones(shape, bool), axes)
            masks.append(mask)
        return replace(batch, target_masks=masks) if np.any(ranks) else batch

    def _rows(self, total: int) -> slice:
        return self._parallel_planner.layout.key_of_data((total,), (), self.comm.rank)[0]

    def _in_order(self, x: Any, y: Any) -> list[Any]:
        graph = self.model.graph
        return by_name("x", graph.input_names, x) + by_name("y", graph.output_names, y)

    def _spaces(self, shapes: Sequence[Shape], masked: bool) -> list[Axes]:
        """The spatial axes of batches of these inputs and targets, which may lack a channel axis.

        Padded sequences are read whole. Targets are cut only if all lie on their outputs' grid.
        """
        if masked or not any(self._grid.extents[dimension] > 1 for dimension in SPACE):
            return [()] * len(shapes)
        graph = self.model.graph
        axes, samples_in_full = [], []
        for item, shape in zip(graph.inputs, shapes, strict=False):
            channel = (1,) * (len(item.data_shape) - len(shape))
            shift = 0 if item.channels_last else len(channel)
            axes.append(tuple(axis - shift for axis in input_space_axes(item)))
            samples_in_full.append(shape + channel if item.channels_last else channel + shape)
        graph.check_batch([(1, *shape) for shape in samples_in_full])
        grids = [shape[1:] for shape in self.model.output_shapes(samples_in_full)]
        targets = shapes[len(graph.inputs) :]
        if len(set(grids)) > 1 or any(grids[0] not in (shape, shape[1:]) for shape in targets):
            return axes + [()] * len(targets)
        return axes + [_last_axes(1 + len(shape), len(grids[0])) for shape in targets]

    def _boxes(self, shapes: Sequence[Shape], masked: bool) -> list[Box]:
        layout = self._parallel_planner.layout
        return [
            layout.key_of_data((1, *shape), axes, self.comm.rank)[1:] if axes else ()
            for shape, axes in zip(shapes, self._spaces(shapes, masked), strict=True)
        ]

    def _shared(
        self, parts: list[Any], shapes: Sequence[Shape], total: int, weights: Any, mask: Any
    ) -> SharedBatch:
        """From this rank's inputs and targets, and the shapes of whole samples as stored."""
        graph = self.model.graph
        count, spaces = len(graph.inputs), self._spaces(shapes, mask is not None)
        grids = [
            [shape[axis - 1] for axis in axes] for shape, axes in zip(shapes, spaces, strict=True)
        ]
        inputs, targets = [as_numbers(x, "the input") for x in parts[:count]], parts[count:]
        space = [
            dict(zip(input_space_axes(item), grid, strict=False))
            for item, grid in zip(graph.inputs, grids, strict=False)
        ]
        whole = [_whole_shape(total, x, extents) for x, extents in zip(inputs, space, strict=True)]
        graph.check_batch(whole)
        # Targets that are cut are checked against the same cut of the outputs.
        outputs = list(self.model.output_shapes([shape[1:] for shape in whole]))
        for slot, (y, grid) in enumerate(zip(targets, grids[count:], strict=True)):
            if grid:
                outputs[slot] = (outputs[slot][0], *y.shape[-len(grid) :])
        if weights is not None and np.ndim(weights) > 1 and grids[count]:  # They were read whole.
            box = self._boxes(shapes, mask is not None)[count][-len(grids[count]) :]
            fits = list(np.shape(weights)[-len(box) :]) == grids[count]
            weights = weights[..., *box] if fits else weights
        batch = self.batch_of(inputs, outputs, targets, weights, mask)
        for y, grid in zip(batch.targets, grids[count:], strict=True):
            space.append(dict(zip(_last_axes(y.ndim, len(grid)), grid, strict=True)))
        masks = batch.masks, batch.target_masks
        return SharedBatch(batch.inputs, batch.targets, batch.weights, *masks, total, space)


def _whole_shape(total: int, share: Buffer, space: Mapping[int, int]) -> Shape:
    """Of the batch of `total` samples that this is a share of."""
    extents = {0: total, **space}
    return tuple(extents.get(axis, own) for axis, own in enumerate(share.shape))


def _on_grid(values: Buffer, space: Mapping[int, int]) -> dict[int, int]:
    """The spatial axes of weights or a mask, if they have those of a target with this `space`."""
    if values.ndim <= len(space):
        return {}
    return dict(zip(_last_axes(values.ndim, len(space)), space.values(), strict=True))


def _last_axes(ndim: int, count: int) -> Axes:
    return tuple(range(ndim - count, ndim))


def _keyed_like(given: Any, names: Sequence[str], boxes: Sequence[Box]) -> Any:
    return dict(zip(names, boxes, strict=True)) if isinstance(given, Mapping) else boxes[0]


def _blank(shape: Shape) -> Buffer:
    return np.broadcast_to(np.float32(0), shape)


def _is_masked(data: Dataset) -> bool:
    shapes = keyed("x", data.shapes).values()
    return any(None in shape for shape in shapes) or data.mask is not None
