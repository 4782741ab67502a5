"""What a layout does to a model, worked out for any rank of any number, with nothing run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable
from lamella.compiler.tracing import record
from lamella.core import checks
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentTypeError, ShapeError
from lamella.parallel import world
from lamella.parallel.layout import Layout, Parallel, input_space_axes
from lamella.parallel.placement import DIMENSION_NAMES, Region
from lamella.parallel.sharding import Shards

if TYPE_CHECKING:
    from lamella.parallel.distribute import Distributed


class Shard(NamedTuple):
    """The part of a value that one rank holds."""

    #: The shape of the whole.
    shape: Shape
    #: For each axis the positions in the whole, as a range. None if this rank holds nothing.
    region: Region | None


def fitted_layout(parallel: Any, model: Any, ranks: int | None) -> Layout:
    if not isinstance(parallel, Parallel):
        raise ArgumentTypeError(f"parallel takes an lm.Parallel, got {parallel!r}")
    return Layout(
        parallel, model, world.size() if ranks is None else checks.integer("ranks", ranks, 1)
    )


def _forward_pass(model: Any, layout: Layout, rank: int, batch_size: int) -> "Distributed":
    from lamella.parallel.distribute import distribute  # It would slow every `import lamella`.

    inputs = model.graph.inputs
    if any(None in item.usual_shape for item in inputs):
        raise ShapeError(f"how a model is split depends on its free lengths: {model.input_shapes}")

    def infer(arrays: Sequence[Array]) -> list[Array]:
        with grad_mode(False):
            return [y.data for y in model.run_outputs([*map(Variable, arrays)], training=False)]

    program = record(
        infer, [Spec((batch_size, *item.usual_shape), item.dtype or model.dtype) for item in inputs]
    )
    axes = [input_space_axes(item) for item in model.graph.inputs]
    results = [tuple(range(2, len(value.spec.shape))) for value in program.results]
    return distribute(program, layout, rank, axes, results, Shards(layout.everyone, rank))


def layer_shards(model: Any, layout: Layout, rank: int, batch_size: int) -> dict[str, Shard]:
    layers = _forward_pass(model, layout, rank, batch_size).layers
    return {
        ".".join(path): Shard(shape, placement.region(shape, rank))
        for path, (shape, placement) in layers.items()
        if path
    }


def layer_rows(model: Any, layout: Layout, batch_size: int) -> Sequence[Sequence[str]]:
    """For each layer that computes: its name, ranks, cuts, largest share, and a note."""
    whole, rows = _forward_pass(model, layout, 0, batch_size), []
    for path, (shape, placement) in whole.layers.items():
        grid = placement.grid
        cuts = [f"{grid.extents[d]} by {DIMENSION_NAMES[d]}" for d in sorted(placement.dimensions)]
        share = tuple(map(len, placement.region(shape, grid.first) or ()))
        note = "gathered here" if path in whole.gathered else ""
        ranks = f"{grid.ranks[0]}-{grid.ranks[-1]}"
        rows.append((".".join(path), ranks, ", ".join(cuts) or "whole", str(share), note))
    return rows
