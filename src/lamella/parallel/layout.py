"""How a user asks for a model to be split, and the grid of ranks that each layer then gets."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.core.spelling import suggest
from lamella.parallel.placement import SAMPLE, SPACE, Grid, Placement, Split, key_of

Path = tuple[str, ...]


class Parallel:
    """The number of ranks along each way of splitting. `sample` takes those that are left over.

    `spatial` has a number for each spatial axis, in order. `channel` splits the inputs of
    convolutions and dense layers, and `filter` their outputs. `layers` gives some layers a Parallel
    of their own, by name or pattern. `branches` lists names for each equal block of the ranks.

    Batch statistics are over `norm_group` ranks along `sample`, or all of them. With `shard`, each
    rank keeps a part of the weights and of the optimizer's state.
    """

    def __init__(
        self,
        sample: int | None = None,
        spatial: checks.Ints = (),
        channel: int = 1,
        *,
        filter: int = 1,
        layers: Mapping[str, "Parallel"] | None = None,
        branches: Sequence[str | Sequence[str]] = (),
        norm_group: int | None = None,
        shard: bool = False,
    ) -> None:
        self.sample = None if sample is None else checks.integer("sample", sample, 1)
        self.spatial = checks.integers("each of spatial", spatial, 1)
        self.channel = checks.integer("channel", channel, 1)
        self.filter = checks.integer("filter", filter, 1)
        self.norm_group = (
            None if norm_group is None else checks.integer("norm_group", norm_group, 1)
        )
        self.shard = checks.flag("shard", shard)
        if len(self.spatial) > len(SPACE):
            raise ArgumentError(f"at most {len(SPACE)} spatial axes can be split, got {spatial}")
        if not isinstance(layers, Mapping | None) or not all(
            isinstance(name, str)
            and isinstance(item, Parallel)
            and not (item.layers or item.branches or item.shard or item.norm_group)
            for name, item in (layers or {}).items()
        ):
            raise ArgumentTypeError(
                "layers takes a dict from names to Parallels of sample, spatial, channel and "
                f"filter alone, got {layers!r}"
            )
        self.layers: dict[str, Parallel] = dict(layers or {})
        self.branches: list[list[str]] = [
            list(map(str, [names] if isinstance(names, str) else checks.listed(names)))
            for names in checks.listed(branches)
        ]

    def __repr__(self) -> str:
        defaults = vars(Parallel())
        given = [
            f"{name}={value!r}" for name, value in vars(self).items() if value != defaults[name]
        ]
        return f"Parallel({', '.join(given)})"


def grid_of(parallel: Parallel, ranks: range) -> Grid:
    """These ranks, laid out as asked."""
    unsplit = (1,) * (len(SPACE) - len(parallel.spatial))
    others = (parallel.filter, parallel.channel, *parallel.spatial, *unsplit)
    each = math.prod(others)
    if len(ranks) % each or parallel.sample not in (None, len(ranks) // each):
        needed = f"a multiple of {each}" if parallel.sample is None else parallel.sample * each
        raise ArgumentError(
            f"{parallel!r} needs {needed} ranks, and has {len(ranks)}; change it, or the number of "
            "ranks, as in mpiexec -n 4"
        )
    return Grid(ranks.start, (len(ranks) // each, *others))


class Layout:
    """A Parallel fitted to a model and a number of ranks."""

    def __init__(self, parallel: Parallel, model: Any, size: int) -> None:
        self.parallel, self.size = parallel, size
        self.everyone = grid_of(Parallel(), range(size))
        self._grids: dict[Path, Grid] = {(): grid_of(parallel, range(size))}
        count = len(parallel.branches)
        if count and size % count:
            raise ArgumentError(
                f"{count} branches need a multiple of {count} ranks, and have {size}"
            )
        paths = [tuple(prefix.split(".")[:-1]) for prefix, _ in model.walk()][1:]
        self._own = {
            path: item
            for pattern, item in parallel.layers.items()
            for path in _matching(pattern, paths)
        }
        self._blocks: dict[Path, range] = {}
        for number, patterns in enumerate(parallel.branches):
            block = range(number * size // count, (number + 1) * size // count)
            for path in (path for pattern in patterns for path in _matching(pattern, paths)):
                if self._blocks.setdefault(path, block) != block:
                    raise ArgumentError(f"layer {'.'.join(path)!r} is in two branches; keep one")
        _check_space([parallel, *parallel.layers.values()], model)
        self._assign(model, (), parallel, range(size))

    def grid(self, path: Path) -> Grid:
        """That of the layer, or of the nearest one around it that has any."""
        while path not in self._grids:
            path = path[:-1]
        return self._grids[path]

    def of_data(self, shape: Shape, space_axes: Sequence[int]) -> Placement:
        """How a batch is read and written: by sample, and in space where it is large enough."""
        grid = self.grid(())
        splits = {0: Split(SAMPLE)} | {
            axis: Split(dimension)
            for axis, dimension in zip(space_axes, SPACE, strict=False)
            if shape[axis] >= grid.extents[dimension]
        }
        return Placement(grid, tuple(map(splits.get, range(len(shape)))))

    def key_of_data(self, shape: Shape, space_axes: Sequence[int], rank: int) -> tuple[slice, ...]:
        return key_of(self.of_data(shape, space_axes).region(shape, rank) or ())[:-1]

    def _assign(self, model: Any, outer: Path, strategy: Parallel, ranks: range) -> None:
        """A layer that is not named stays in its parents' branch. Unless it has a matrix of
        weights, it is also split as they are.
        """
        graph = model.graph
        found: dict[Any, tuple[Parallel, range]] = dict.fromkeys(graph.inputs, (strategy, ranks))
        for call in graph.calls:
            path, layer = (*outer, graph.name_of(call)), call.layer
            splits, blocks = (
                set(side) for side in zip(*(found[p] for p in call.parents), strict=True)
            )
            follows = len(splits) == 1 and all(weight.ndim < 2 for weight in layer.parameters())
            own = self._own.get(path) or (splits.pop() if follows else strategy)
            block = self._blocks.get(path) or (blocks.pop() if len(blocks) == 1 else ranks)
            found[call] = own, block
            self._place(path, own, block)
            if hasattr(layer, "run_outputs"):  # A model. Any layer may have a `graph` of its own.
                self._assign(layer, path, own, block)
            elif layer.lends_names:
                self._assign_within(layer, outer, own, block)

    def _assign_within(self, layer: Any, outer: Path, strategy: Parallel, ranks: range) -> None:
        """A module from PyTorch that is not named is split as the one around it is."""
        for name, child in layer.children().items():
            path = (*outer, name)
            own, block = self._own.get(path, strategy), self._blocks.get(path, ranks)
            self._place(path, own, block)
            self._assign_within(child, path, own, block)

    def _place(self, path: Path, strategy: Parallel, ranks: range) -> None:
        if strategy is self.parallel and len(ranks) < self.size:
            # A branch has fewer ranks than the model, and so fewer are left for its samples.
            strategy = Parallel(None, strategy.spatial, strategy.channel, filter=strategy.filter)
        try:
            self._grids[path] = grid_of(strategy, ranks)
        except ArgumentError as error:
            raise ArgumentError(f"layer {'.'.join(path)!r}: {error}") from None


def input_space_axes(item: Any) -> tuple[int, ...]:
    """The spatial axes of a batch for an nn.Input. In a sequence of images, those of the images."""
    first = 1 if item.channels_last else 2
    axes = tuple(range(first, first + len(item.data_shape) - 1))
    return axes[1:] if item.kind and len(axes) > 1 else axes


def _matching(pattern: str, paths: Sequence[Path]) -> list[Path]:
    names = {".".join(path): path for path in paths}
    found = [path for name, path in names.items() if name == pattern or fnmatchcase(name, pattern)]
    if not found:
        raise ArgumentError(
            f"the parallel layout names {pattern!r}, which is no layer; {suggest(pattern, names)}"
        )
    return found


def _check_space(strategies: Sequence[Parallel], model: Any) -> None:
    shapes = [shape for _, layer in model.walk() for shape in layer.input_shapes or ()]
    most = max(map(len, shapes)) - 1
    for strategy in strategies:
        if any(count > 1 for count in strategy.spatial[most:]):
            raise ArgumentError(
                f"spatial={strategy.spatial} splits an axis that the model lacks: its values have "
                f"at most {most} spatial axes"
            )
