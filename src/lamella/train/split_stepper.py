"""One batch through a model that is split over ranks. Each rank reads and checks only its share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lamella.core import random
from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, Shape, as_numbers
from lamella.core.errors import ShapeError
from lamella.data import Dataset, Samples
from lamella.nn._graph import by_name
from lamella.parallel import world
from lamella.parallel.layout import Layout, Parallel, input_space_axes
from lamella.parallel.placement import CHANNEL, FILTER, SAMPLE, SPACE
from lamella.parallel.planner import Axes, ParallelPlanner, Share
from lamella.train.batch import Batch
from lamella.train.stepper import Stepper

Box = tuple[slice, ...]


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
        self.parallel, self.team = parallel, world.team()
        self._grid = parallel.grid(range(world.size()))
        self._place = self._grid.coordinates(world.rank())

    @cached_property
    def _split(self) -> ParallelPlanner:
        """It is made once the model is built, and starts all ranks from where the first is."""
        layout = Layout(self.parallel, self.model, world.size())
        self.model.load_state(self.team.broadcast(self.team.leads and self.model.state()))
        self._share_keys()
        return ParallelPlanner(layout, self.team, self.planner.options)

    def _share_keys(self) -> None:
        """A key that one rank has drawn alone would give copies of a value different dropout."""
        random.load_state(self.team.broadcast(random.state()))

    def gather(self, *, everywhere: bool = True) -> None:
        if "_split" in vars(self):
            self._split.shards.gather(state_everywhere=everywhere)

    def checked(self, x: Any, y: Any, weights: Any, mask: Any = None) -> Batch:
        """The arrays may be memory maps or HDF5 data sets, of which only the share is read."""
        if not self.model.built and not isinstance(x, Mapping):
            self.model.checked_inputs(_blank(_sliceable(x).shape))
        graph = self.model.graph
        inputs = [_sliceable(item) for item in by_name("x", graph.input_names, x)]
        targets = [_sliceable(item) for item in by_name("y", graph.output_names, y)]
        graph.check_batch([item.shape for item in inputs])
        total, masks = len(inputs[0]), self.model.checked_masks(mask, inputs)
        weights = None if weights is None else _sliceable(weights)
        for item in (*targets, *([] if weights is None else [weights])):
            if item.shape[:1] != (total,):
                raise ShapeError(
                    f"{total} samples came with targets or weights of shape {item.shape}"
                )
        shapes = [item.shape[1:] for item in inputs + targets]
        rows, boxes = self._rows(total), self._boxes(shapes, mask is not None)
        parts = [item[rows, *box] for item, box in zip(inputs + targets, boxes, strict=True)]
        own = (
            None
            if mask is None
            else {
                name: None if m is None else m[rows]
                for name, m in zip(graph.input_names, masks, strict=True)
            }
        )
        return self._shared(parts, shapes, total, None if weights is None else weights[rows], own)

    def reading(self, data: Dataset, *, every_row: bool) -> dict[str, Any]:
        if not self.model.built and not isinstance(data.shapes, Mapping):
            self.model.checked_inputs(next(data.batches(1)).x)
        graph, options = self.model.graph, {}
        boxes = self._boxes(self._stored_shapes(data), _is_masked(data))
        for key, given, names, own in (
            ("x_box", data.shapes, graph.input_names, boxes[: len(graph.inputs)]),
            ("y_box", data.label_shape, graph.output_names, boxes[len(graph.inputs) :]),
        ):
            options[key] = (
                dict(zip(names, own, strict=True)) if isinstance(given, Mapping) else own[0]
            )
        return options | (
            {} if every_row else {"part": (self._place[SAMPLE], self._grid.extents[SAMPLE])}
        )

    def checked_samples(self, given: Samples, data: Dataset) -> Batch:
        graph = self.model.graph
        parts = by_name("x", graph.input_names, given.x) + by_name("y", graph.output_names, given.y)
        shapes = self._stored_shapes(data)
        if _is_masked(data):
            shapes = [values.shape[1:] for values in parts]
        return self._shared(parts, shapes, given.total or 0, given.weights, given.mask)

    def own_share(self, batch: Batch) -> Batch | None:
        """Ranks that hold copies leave them to the first."""
        assert isinstance(batch, SharedBatch)
        layout = self._split.layout
        for values, space in zip(batch.targets, batch.space[len(batch.inputs) :], strict=True):
            cut = layout.of_data(self._whole(batch, values, space), tuple(space)).dimensions
            if any(self._place[d] for d in (FILTER, CHANNEL, *SPACE) if d not in cut):
                return None
        return batch.rows(self._rows(batch.total)) if len(batch.inputs[0]) == batch.total else batch

    def _execute(self, batch: Batch, **request: Any) -> list[Buffer]:
        assert isinstance(batch, SharedBatch)
        self._share_keys()
        key, function, arrays, dtypes = self.request(batch, **request)
        rows = self._rows(batch.total) if len(batch.inputs[0]) == batch.total else slice(None)
        spaces = [*batch.space, *[{}] * (len(arrays) - len(batch.space))]
        shares = [
            Share(
                values[rows] if values.ndim else values,
                Spec(self._whole(batch, values, space), dtype),
                tuple(space),
            )
            for values, dtype, space in zip(arrays, dtypes, spaces, strict=True)
        ]
        outputs = [tuple(range(2, 2 + len(space))) for space in batch.space[len(batch.inputs) :]]
        return self._split.run(
            key, function, shares, outputs if request.get("detail") == "outputs" else ()
        )

    @staticmethod
    def _whole(batch: SharedBatch, values: Buffer, space: dict[int, int]) -> Shape:
        return tuple(({0: batch.total} | space).get(axis, n) for axis, n in enumerate(values.shape))

    def _rows(self, total: int) -> slice:
        return self._split.layout.key_of_data((total,), (), self.team.rank)[0]

    def _stored_shapes(self, data: Dataset) -> list[Any]:
        graph = self.model.graph
        return by_name("x", graph.input_names, data.shapes) + by_name(
            "y", graph.output_names, data.label_shape
        )

    def _spaces(self, shapes: Sequence[Shape], masked: bool) -> list[Axes]:
        """The spatial axes of batches of these inputs and targets, which may lack a channel axis.

        Padded sequences are read whole. Targets are cut only if all lie on their outputs' grid.
        """
        if masked or not any(self._grid.extents[dimension] > 1 for dimension in SPACE):
            return [()] * len(shapes)
        graph = self.model.graph
        inputs, targets = shapes[: len(graph.inputs)], shapes[len(graph.inputs) :]
        axes, full = [], []
        for item, shape in zip(graph.inputs, inputs, strict=True):
            lacking = len(item.data_shape) - len(shape)
            axes.append(
                tuple(axis - lacking * (not item.channels_last) for axis in input_space_axes(item))
            )
            full.append(shape + (1,) * lacking if item.channels_last else (1,) * lacking + shape)
        graph.check_batch([(1, *shape) for shape in full])
        grids = [shape[1:] for shape in self.model.output_shapes(full)]
        pairs = list(zip(targets, grids, strict=True))
        cut = len(set(grids)) == 1 and all(grid in (shape, shape[1:]) for shape, grid in pairs)
        return axes + [
            tuple(range(1 + len(shape) - len(grid), 1 + len(shape))) * cut for shape, grid in pairs
        ]

    def _boxes(self, shapes: Sequence[Shape], masked: bool) -> list[Box]:
        layout = self._split.layout
        return [
            layout.key_of_data((1, *shape), axes, self.team.rank)[1:] if axes else ()
            for shape, axes in zip(shapes, self._spaces(shapes, masked), strict=True)
        ]

    def _shared(
        self, parts: list[Any], shapes: Sequence[Shape], total: int, weights: Any, mask: Any
    ) -> SharedBatch:
        """From this rank's inputs and targets, and the shapes of whole samples as stored."""
        graph = self.model.graph
        count, spaces = len(graph.inputs), self._spaces(shapes, mask is not None)
        extents = [
            [shape[axis - 1] for axis in axes] for shape, axes in zip(shapes, spaces, strict=True)
        ]
        inputs = [as_numbers(values, "the input") for values in parts[:count]]
        space = [
            dict(zip(input_space_axes(item), own, strict=False))
            for item, own in zip(graph.inputs, extents, strict=False)
        ]
        whole = [
            tuple(own.get(axis, n) for axis, n in enumerate(x.shape))
            for x, own in zip(inputs, space, strict=True)
        ]
        graph.check_batch(whole)
        outputs = [
            (shape[0], *y.shape[-len(own) :]) if own else shape
            for shape, y, own in zip(
                self.model.output_shapes([s[1:] for s in whole]),
                parts[count:],
                extents[count:],
                strict=True,
            )
        ]
        batch = self._checked(inputs, outputs, parts[count:], weights, mask)
        space += [
            dict(enumerate(own, y.ndim - len(own)))
            for y, own in zip(batch.targets, extents[count:], strict=True)
        ]
        return SharedBatch(
            batch.inputs,
            batch.targets,
            batch.weights,
            batch.masks,
            batch.target_masks,
            total,
            space,
        )


def _sliceable(given: Any) -> Any:
    lazy = hasattr(given, "chunks") and hasattr(given, "shape")
    return given if lazy else as_numbers(given)


def _blank(shape: Shape) -> Buffer:
    return np.broadcast_to(np.float32(0), shape)


def _is_masked(data: Dataset) -> bool:
    shapes = data.shapes.values() if isinstance(data.shapes, Mapping) else [data.shapes]
    return any(None in shape for shape in shapes) or data.mask is not None
