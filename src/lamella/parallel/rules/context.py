"""What a rule is given to distribute one call with."""

from collections.abc import Hashable

from lamella.compiler.program import Value
from lamella.core.dtypes import Shape
from lamella.parallel.builder import Builder, Piece
from lamella.parallel.placement import CHANNEL, FILTER, SAMPLE, Grid, Placement, Split
from lamella.parallel.values import DistributedValues


class Context:
    def __init__(self, builder: Builder, grid: Grid, norm_group: int | None) -> None:
        self.builder, self.values = builder, DistributedValues(builder)
        #: The ranks that run the current call.
        self.grid = grid
        self.norm_group = norm_group
        #: The values that the backward pass has made.
        self.gradients: set[Value] = set()
        #: How each layer's forward pass had values of a shape, and so how their gradients go back.
        self.forward: dict[tuple[tuple[str, ...], Shape], Placement] = {}
        #: How each op was cut that has left a value for its gradient alone.
        self.cuts: dict[Value, dict[Hashable, Split]] = {}
        self.halos: dict[Hashable, list[Piece]] = {}
        #: Statistics over a group of the ranks, where the value itself is over all of them.
        self.of_group: dict[Value, Value | None] = {}

    def following(self, value: Value) -> tuple[Split | None, ...]:
        """The value's own splits, as far as the current grid can have them."""
        return self.feasible(self.values.placement(value), value.spec.shape)

    def feasible(self, placement: Placement, shape: Shape) -> tuple[Split | None, ...]:
        splits = list(placement.splits)
        # Where the terms of a sum over channels are added, each rank keeps some of the results.
        for dimension in placement.partial & {CHANNEL, FILTER}:
            if len(shape) > 1 and placement.parts(1) == 1:
                splits[1] = Split(dimension)
        return tuple(
            split
            if split
            and (
                split.dimension == SAMPLE
                or split.count(extent) >= self.grid.extents[split.dimension]
            )
            else None
            for split, extent in zip(splits, shape, strict=True)
        )
