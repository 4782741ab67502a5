"""Plans and replays one rank's part of a step."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import CAPACITY, Planner, Traced
from lamella.compiler.program import Program
from lamella.compiler.segment import Segment, Sources
from lamella.compiler.segment_cache import SegmentCache
from lamella.compiler.trace import Trace
from lamella.compiler.tracing import StepFunction, record
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer
from lamella.core.errors import RecordingError, StateError
from lamella.core.execute import call
from lamella.core.op import Copy
from lamella.parallel.distribute import Distributed, distribute
from lamella.parallel.layout import Layout
from lamella.parallel.sharding import Shards
from lamella.parallel.world import Communicator

_SPLIT = "these values were split over the ranks, and no rank has kept them"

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
        self._segments = SegmentCache()
        #: The sources of the segment that is running, from which its feeds take their values.
        self._sources: Sources = {}

    def run(
        self,
        key: Hashable | None,
        function: StepFunction,
        inputs: Sequence[Share],
        result_axes: Sequence[Axes] = (),
    ) -> list[Buffer]:
        """Numbers among the results come whole. Arrays come last, and as shares like the inputs,
        with space on their `result_axes`. With no `key`, the function is traced every time.
        """
        try:
            if key is None or isinstance(key, Traced):
                return self._trace(function, inputs, result_axes)
            specs = [item.whole for item in inputs]
            return self._run((key, *specs), partial(record, function, specs), inputs, result_axes)
        except RecordingError as error:
            raise StateError(
                "a step that is split over ranks cannot read or write values, as float(x), "
                "`if x > 0`, a watched layer and a custom op that fails on ones do, since no rank "
                "has all of them"
            ) from error

    def _run(
        self,
        key: Hashable,
        whole: Callable[[], Program],
        inputs: Sequence[Share],
        result_axes: Sequence[Axes | None],
    ) -> list[Buffer]:
        axes = [item.space_axes for item in inputs]
        key = (key, *axes, *result_axes)
        own = self._programs.pop((key, len(self.shards.chosen)), None)
        if own is None:
            own = distribute(whole(), self.layout, self._comm.rank, axes, result_axes, self.shards)
        self._programs[key, len(self.shards.chosen)] = own
        if len(self._programs) > CAPACITY:
            del self._programs[next(iter(self._programs))]
        self._comm.begin_round()  # Not before a layer's or a loss's own code has had its say.
        self.shards.prepare(self._comm, own.outside)
        return self._planner.run_program(own, own.program, [item.values for item in inputs])

    def _trace(
        self, function: StepFunction, inputs: Sequence[Share], result_axes: Sequence[Axes]
    ) -> list[Buffer]:
        """The batch is traced as blanks of its whole shape. All else is the same on every rank:
        the numbers and arrays that the Python brings in, and the values that it keeps.
        """
        blanks = [Array.zeros(*item.whole) for item in inputs]
        shares = {blank.storage: item for blank, item in zip(blanks, inputs, strict=True)}
        for storage in shares:
            storage.transient = True
        found: dict[int, Buffer] = {}

        def run_segment(segment: Segment, sources: Sources, first_serial: int) -> list[Buffer]:
            binding = self._segments.binding(segment, sources, first_serial)
            given = [number for number in sources if number not in binding.numbers]
            batch = {
                number: shares[sources[number]] for number in given if sources[number] in shares
            }
            spaces = dict(zip(numbers[::-1], result_axes[::-1], strict=False))
            axes = [spaces.get(n, ()) if n in numbers else None for n in segment.results]

            def whole() -> Program:
                program = binding.program()
                values = dict(zip(given, program.inputs, strict=True))
                feeds: Any = [(values[n], partial(self._fed, n)) for n in given if n not in batch]
                return replace(program, inputs=[values[n] for n in batch], feeds=feeds)

            self._sources = sources
            results = self._run((binding, *batch), whole, list(batch.values()), axes)
            found.update(zip(segment.results, results, strict=True))
            return results

        with Trace(run_segment, "refuse", promised=True):
            # Arrays come back as shares, so they are copied: a layer may keep the whole of one.
            results = [call(Copy(x.dtype), x) if x.ndim else x for x in function(blanks)]
            numbers = [array.storage.number for array in results if array.ndim]
        for storage in shares:
            storage.evict(_SPLIT)
        return [found[x.storage.number] if x.ndim else x.read().copy() for x in results]

    def _fed(self, number: int) -> Buffer:
        return self._sources[number].home()
