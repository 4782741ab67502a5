"""Plans and replays one rank's part of a step."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import CAPACITY, Planner
from lamella.compiler.tracing import StepFunction, record
from lamella.core.array import Spec
from lamella.core.dtypes import Buffer
from lamella.core.errors import RecordingError, StateError
from lamella.parallel.distribute import Distributed, distribute
from lamella.parallel.layout import Layout
from lamella.parallel.sharding import Shards
from lamella.parallel.world import Communicator

Axes = tuple[int, ...]


class Share(NamedTuple):
    """This rank's cells of an input, as `Layout.of_data` places them."""

    values: Buffer
    whole: Spec
    space_axes: Axes = ()


class ParallelPlanner:
    """Every rank calls `run` with the same function and the same whole shapes."""

    def __init__(
        self, layout: Layout, comm: Communicator, options: PlanOptions | None = None
    ) -> None:
        self.layout, self._comm = layout, comm
        self.shards = Shards(layout.everyone, comm.rank)
        self._planner = Planner(options)
        self._programs: dict[Hashable, Distributed] = {}

    def run(
        self,
        key: Hashable | None,
        function: StepFunction,
        inputs: Sequence[Share],
        result_axes: Sequence[Axes] = (),
    ) -> list[Buffer]:
        """Numbers among the results come whole. Arrays come last, and as shares like the inputs,
        with space on their `result_axes`. With no `key`, the function is recorded anew.
        """
        specs, axes = [item.whole for item in inputs], [item.space_axes for item in inputs]
        call = (key, *specs, *axes, *result_axes)
        own = self._programs.pop((call, len(self.shards.chosen)), None)
        if own is None:
            try:
                whole = record(function, specs)
            except RecordingError as error:
                raise StateError(
                    "a step that is split over ranks cannot read or write values, as float(x), "
                    "`if x > 0` and a watched layer do, since no rank has all of them"
                ) from error
            own = distribute(whole, self.layout, self._comm.rank, axes, result_axes, self.shards)
        if key is not None:
            self._programs[call, len(self.shards.chosen)] = own
        if len(self._programs) > CAPACITY:
            del self._programs[next(iter(self._programs))]
        self._comm.begin_round()  # Not before a layer's or a loss's own code has had its say.
        self.shards.prepare(self._comm, own.outside)
        return self._planner.run_program(own, own.program, [item.values for item in inputs])
