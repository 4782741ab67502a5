"""Plans and replays one rank's part of a step."""

from collections.abc import Hashable, Sequence
from typing import Any

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import StateError
from lamella.parallel import world
from lamella.parallel.distribute import Distributed, Shard, distribute
from lamella.parallel.layout import Layout
from lamella.parallel.placement import key_of
from lamella.parallel.sharding import Shards
from lamella.plan.plan import PlanOptions
from lamella.plan.planner import CAPACITY, Planner
from lamella.plan.record import StepFunction, record

#: A result of a step: this rank's cells of it, if it has any, and their place in the whole.
Part = tuple[Buffer | None, Shard]


class ParallelPlanner:
    """Every rank calls `run` with the same function and shapes."""

    def __init__(self, layout: Layout, options: PlanOptions | None = None) -> None:
        self.layout = layout
        self.shards = Shards(layout.everyone, world.rank())
        self._planner = Planner(options)
        self._programs: dict[Hashable, Distributed] = {}
        #: The latest step.
        self.latest: Distributed | None = None

    def run(
        self,
        key: Hashable | None,
        function: StepFunction,
        inputs: Sequence[Any],
        dtypes: Sequence[DType],
        space_axes: Sequence[Sequence[int]],
    ) -> list[Part]:
        """An input is anything with a `shape` that gives NumPy arrays when it is sliced. Only this
        rank's cells are read. With no `key`, the function is recorded anew.
        """
        if self.layout.size > 1:
            world.world().rounds += 1
        own = self._distributed(key, function, inputs, dtypes, space_axes)
        self.shards.scatter()
        pieces = [inputs[slot][key_of(region)[: len(region)]] for slot, region in own.loads]
        results = iter(self._planner.run_program(own, lambda: own.program, pieces))
        return [(None if shard.region is None else next(results), shard) for shard in own.results]

    def _distributed(
        self,
        key: Hashable | None,
        function: StepFunction,
        inputs: Sequence[Any],
        dtypes: Sequence[DType],
        space_axes: Sequence[Sequence[int]],
    ) -> Distributed:
        specs = [
            Spec(tuple(values.shape), dtype) for values, dtype in zip(inputs, dtypes, strict=True)
        ]
        own = self._programs.pop((key, len(self.shards), *specs), None)
        if own is None:
            try:
                whole = record(function, specs)
            except StateError as error:
                if "while a step is being recorded" not in str(error):
                    raise
                raise StateError(
                    "a step that is split over ranks cannot read or write values, as in float(x) "
                    "or `if x > 0`, since no rank has all of them; write that part with ops"
                ) from error
            own = distribute(whole, self.layout, world.rank(), space_axes, self.shards)
        if key is not None:
            self._programs[key, len(self.shards), *specs] = own
        if len(self._programs) > CAPACITY:
            del self._programs[next(iter(self._programs))]
        self.latest = own
        return own
