"""The pass that turns the program of a whole step into that of one rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lamella.autograd.variable import Variable, converted
from lamella.compiler.passes.order import prune
from lamella.compiler.passes.recompute import recompute
from lamella.compiler.program import Call, Program, Value
from lamella.compiler.tracing import record
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Shape
from lamella.core.op import Op
from lamella.core.recording import Origin
from lamella.core.storage import Storage
from lamella.parallel.builder import Builder
from lamella.parallel.layout import Layout, Path
from lamella.parallel.placement import SPACE, Placement, shape_of
from lamella.parallel.rules import labelled
from lamella.parallel.rules.context import Context
from lamella.parallel.rules.convolution import convolution, weight_gradient
from lamella.parallel.rules.expansions import Expansion, expansion_of
from lamella.parallel.rules.pooling import pooling
from lamella.parallel.rules.resampling import resampling
from lamella.parallel.sharding import Shards
from lamella.primitives import conv, norm, pool
from lamella.primitives.elementwise import Add
from lamella.primitives.movement import Reshape
from lamella.primitives.resample import Resample
from lamella.primitives.update import CheckUpdate

_RULES: dict[type[Op], Callable[[Context, Call], None]] = {
    conv.Conv: convolution,
    conv.ConvTranspose: convolution,
    conv.ConvWeightGradient: weight_gradient,
    pool.MaxPool: pooling,
    pool.MaxPoolGradient: pooling,
    pool.AvgPool: pooling,
    pool.AvgPoolGradient: pooling,
    Resample: resampling,
    Reshape: labelled.reshape,
    Add: labelled.addition,
    norm.Moments: labelled.moments,
    norm.MergeMoments: labelled.merge_moments,
    norm.NormalizeSums: labelled.normalize_sums,
}


@dataclass(eq=False)
class Distributed:
    program: Program
    #: The arrays from outside that the whole program uses, in the same order on all ranks.
    outside: Sequence[Storage]
    #: The shape and the placement of each layer's result.
    layers: dict[Path, tuple[Shape, Placement]]
    #: The layers that join what was split in space.
    gathered: set[Path]


def distribute(
    whole: Program,
    layout: Layout,
    rank: int,
    input_axes: Sequence[Sequence[int]],
    result_axes: Sequence[Sequence[int] | None],
    shards: Shards,
) -> Distributed:
    """Inputs, and the arrays at the end of the results, are placed as `Layout.of_data` says for
    their spatial axes. Numbers, and results whose axes are None, are given to every rank.
    """
    return _Distribution(prune(recompute(whole)), layout, rank, shards).run(input_axes, result_axes)


class _Distribution:
    def __init__(self, whole: Program, layout: Layout, rank: int, shards: Shards) -> None:
        self._whole, self._layout, self._shards = whole, layout, shards
        self._consumers = whole.consumers()
        self._builder = Builder(rank, layout.size)
        self._context = Context(self._builder, layout.grid(()), layout.parallel.norm_group)
        self._values = self._context.values
        self._layers: dict[Path, tuple[Shape, Placement]] = {}
        if layout.parallel.shard:
            shards.choose(whole)

    def run(
        self, input_axes: Sequence[Sequence[int]], result_axes: Sequence[Sequence[int] | None]
    ) -> Distributed:
        whole, values, builder = self._whole, self._values, self._builder
        program = Program(feeds=list(whole.feeds))
        for value, axes in zip(whole.inputs, input_axes, strict=True):
            shape, dtype = value.spec
            placement = self._layout.of_data(shape, axes)
            program.inputs.append(
                Value(Spec(shape_of(placement.region(shape, builder.rank) or ()), dtype))
            )
            values.define(value, placement, program.inputs[-1])
        for position, call in enumerate(sorted(whole.calls, key=self._turn)):
            builder.position = position + 1
            if call.origin.phase == "update":
                values.start_sums()
            self._distribute(call)
            for value in call.outputs:
                self._sum_early(value)
        builder.position, builder.origin = len(whole.calls) + 1, Origin(phase="results")
        self._know(whole.results)
        axes_of = [*[()] * (len(whole.results) - len(result_axes)), *result_axes]
        for value, space in zip(whole.results, axes_of, strict=True):
            shape = value.spec.shape
            copies = Placement.copies(self._layout.everyone, len(shape))
            local = values.get(
                value, copies if space is None else self._layout.of_data(shape, space)
            )
            assert local is not None
            program.results.append(local)
        builder.finish(program)
        used = (value for call in whole.calls for value in (*call.reads, *call.outputs))
        outside = list(dict.fromkeys(value.storage for value in used if value.storage))
        return Distributed(program, outside, self._layers, values.gathered)

    def _turn(self, call: Call) -> int:
        """All ranks keep a branch's running statistics, but need not stop for them meanwhile."""
        if call.origin.phase == "update":
            return 2
        in_branch = len(self._layout.grid(call.origin.path).ranks) < self._layout.size
        readers = (reader for value in call.outputs for reader in self._consumers.get(value, ()))
        unread = all(reader.origin.phase == "update" for reader in readers)
        return call.origin.phase == "forward" and call.writes_state and in_branch and unread

    def _distribute(self, call: Call) -> None:
        context = self._context
        self._builder.origin, context.grid = call.origin, self._layout.grid(call.origin.path)
        in_space = any(context.grid.extents[dimension] > 1 for dimension in SPACE)
        if in_space and (expansion := expansion_of(call.op)):
            for part in _expanded(call, expansion):
                self._distribute(part)
            return
        self._know(call.reads)
        if call.writes_state:
            self._write_state(call)
        elif isinstance(call.op, CheckUpdate):
            self._check_update(call)
        else:
            _RULES.get(type(call.op), labelled.labelled)(context, call)
        if call.origin.phase == "backward":
            context.gradients.update(call.outputs)
        elif call.origin.phase == "forward" and not call.writes_state:
            self._note_forward(call)

    def _know(self, values: Sequence[Value]) -> None:
        """What the program has not made comes from outside, where every rank has it or a shard."""
        for value in values:
            if value not in self._values:
                self._values.define(value, *self._shards.at_home(value))

    def _write_state(self, call: Call) -> None:
        placements, homes = zip(*map(self._shards.at_home, call.outputs), strict=True)
        self._context.grid = placements[0].grid
        rule = labelled.signature_of(call)
        pairs = zip(rule.outputs[0] or (), placements[0].splits, strict=True)
        labelled.apply_cut(
            self._context, call, rule, {label: split for label, split in pairs if split}, homes
        )

    def _check_update(self, call: Call) -> None:
        """Each rank checks the rows that it will update. The worst of their verdicts counts."""
        values, home = self._values, self._shards.at_home(call.reads[2])[0]
        self._context.grid = home.grid
        rule = labelled.signature_of(call)
        pairs = zip(rule.inputs[2] or (), home.splits, strict=True)
        labelled.apply_cut(self._context, call, rule, {label: cut for label, cut in pairs if cut})
        verdict, placement = call.outputs[0], values.placement(call.outputs[0])
        if partial := placement.partial | values.placement(call.reads[-1]).partial:
            placement = replace(placement, partial=partial, combine=np.minimum)
            values.define(verdict, placement, values.local(verdict))

    def _note_forward(self, call: Call) -> None:
        path, result = call.origin.path, call.outputs[0]
        for value in (*call.reads, *call.outputs):
            placement = self._values.placement(value)
            if any(placement.splits):
                self._context.forward.setdefault((path, value.spec.shape), placement.summed())
        if result.spec.dtype.kind == "f":
            self._layers[path] = result.spec.shape, self._values.placement(result).summed()

    def _sum_early(self, value: Value) -> None:
        """A gradient that only the optimizer reads is summed while backward goes on."""
        if value in self._values and not self._values.is_being_summed(value):
            readers, placement = self._consumers.get(value), self._values.placement(value)
            is_sum = placement.partial and placement.combine is np.add
            if is_sum and readers and all(c.origin.phase == "update" for c in readers):
                self._values.sum_in_bucket(value)


def _expanded(call: Call, expansion: Expansion) -> list[Call]:
    """The calls that an expansion makes, from the call's own inputs to its own outputs."""

    def function(arrays: Sequence[Array]) -> list[Array]:
        given = iter(arrays)
        results = expansion(call.op, *(value and Variable(next(given)) for value in call.inputs))
        pairs = zip(results, call.outputs, strict=False)
        return [converted(result, value.spec.dtype).data for result, value in pairs]

    program = prune(record(function, [value.spec for value in call.reads]))
    own = dict(zip(program.inputs + program.results, call.reads + list(call.outputs), strict=False))
    return [
        Call(
            part.op,
            [v and own.get(v, v) for v in part.inputs],
            [own.get(v, v) for v in part.outputs],
            call.origin,
        )
        for part in program.calls
    ]
