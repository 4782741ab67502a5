"""The calls that need no cells from beyond a cut: each rank runs the op on its share."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from lamella.core.dtypes import Shape
from lamella.parallel.messages import JoinMoments
from lamella.parallel.placement import SAMPLE, Placement, Split, shape_of
from lamella.parallel.rules.context import Context
from lamella.parallel.rules.signatures import Labels, Signature, signature
from lamella.plan.program import Call, Value
from lamella.primitives import norm
from lamella.primitives.elementwise import Add
from lamella.primitives.movement import Reshape

Cut = dict[Hashable, Split]


def signature_of(call: Call) -> Signature:
    """With labels for every operand, and for each of its axes."""
    shapes = [
        [value and value.spec.shape for value in side] for side in (call.inputs, call.outputs)
    ]
    rule = signature(call.op, *shapes)

    def filled(given: Sequence[Labels], side: Sequence[Any]) -> list[Labels]:
        listed = [*given, *[()] * len(side)]
        return [
            None if labels is None else (*labels, *[None] * len(shape or ()))[: len(shape or ())]
            for labels, shape in zip(listed, side, strict=False)
        ]

    return rule._replace(
        inputs=filled(rule.inputs, shapes[0]), outputs=filled(rule.outputs, shapes[1])
    )


def choose_cut(context: Context, call: Call, rule: Signature) -> Cut:
    """A call is cut as its operands are, the largest first. A gradient is cut as its value was."""
    operands = [(v, labels) for v, labels in zip(call.inputs, rule.inputs, strict=True) if v]
    for value, labels in operands:
        if labels is None:
            return context.cuts[value]
    votes = [
        (labels, context.following(value))
        for value, labels in sorted(operands, key=lambda operand: -operand[0].spec.size)
    ]
    shape = call.outputs[0].spec.shape
    if call.origin.phase == "backward" and (was := context.forward.get((call.origin.path, shape))):
        votes.insert(0, (rule.outputs[0], context.feasible(was, shape)))
    ballots = [pair for labels, splits in votes for pair in zip(labels or (), splits, strict=False)]
    cut: Cut = {}
    # A dimension of one rank only says what an axis means, so it gives way to any that cuts.
    for label, split in sorted(
        ballots, key=lambda pair: not pair[1] or context.grid.extents[pair[1].dimension] == 1
    ):
        taken = {other.dimension for other in cut.values()}
        if label is not None and split and label not in cut and split.dimension not in taken:
            cut[label] = split
    return cut


def apply_cut(
    context: Context, call: Call, rule: Signature, cut: Cut, homes: Sequence[Value] = ()
) -> None:
    """Runs the call on each rank's share. `homes` are the local arrays of state that it writes."""
    holdings, grid = context.holdings, context.grid

    def placed(labels: Labels, value: Value) -> Placement:
        if labels is None:
            return Placement.copies(grid, len(value.spec.shape))
        return Placement(grid, tuple(None if label is None else cut.get(label) for label in labels))

    operands = [
        value
        and (
            holdings.local(value)
            if labels is None
            else _operand(context, call, value, placed(labels, value))
        )
        for value, labels in zip(call.inputs, rule.inputs, strict=True)
    ]
    placements = [placed(*pair) for pair in zip(rule.outputs, call.outputs, strict=True)]
    results: list[Any] = [None] * len(placements)
    if (
        region := placements[0].region(call.outputs[0].spec.shape, context.builder.rank)
    ) is not None:
        op = rule.localise(region) if rule.localise else call.op
        results = context.builder.emit(op, *operands, outputs=homes)
    used = {split.dimension for split in cut.values() if grid.extents[split.dimension] > 1}
    for value, labels, placement, result in zip(
        call.outputs, rule.outputs, placements, results, strict=True
    ):
        if labels is None:
            context.cuts[value] = cut
        elif (terms := frozenset(used - placement.dimensions)) and not homes:
            placement = replace(placement, partial=terms, combine=rule.combine)
        holdings.define(value, placement, result)


def labelled(context: Context, call: Call) -> None:
    rule = signature_of(call)
    apply_cut(context, call, rule, choose_cut(context, call, rule))


def addition(context: Context, call: Call) -> None:
    """The terms of two sums are added before they travel, as for a weight that is used twice."""
    first, second = map(context.holdings.unless_under_way, call.reads)
    shapes = {value.spec.shape for value in call.reads}
    if not (
        first == second
        and first.partial
        and first.combine is first.summed().combine
        and len(shapes) == 1
    ):
        labelled(context, call)
        return
    terms = [context.holdings.local(value) for value in call.reads]
    context.holdings.define(
        call.outputs[0], first, terms[0] and context.builder.emit(Add(), *terms)[0]
    )


def reshape(context: Context, call: Call) -> None:
    """A split is kept where its cells are a digit of one new axis."""
    x, y = call.reads[0], call.outputs[0]
    before = context.holdings.unless_under_way(x)
    # A reshape has no work to share out, so it stays where its input is.
    extents = before.grid.extents
    old: list[Split | None] = [None] * len(x.spec.shape)
    new: list[Split | None] = [None] * len(y.spec.shape)
    splits = [(axis, split) for axis, split in enumerate(before.splits) if split and x.spec.size]
    for axis, split in sorted(
        splits, key=lambda pair: (extents[pair[1].dimension] == 1, pair[1].dimension)
    ):
        outer = math.prod(x.spec.shape[:axis]) * split.outer
        inner = math.prod(x.spec.shape[axis + 1 :]) * split.inner
        for slot, moved in _digits(y.spec.shape, split.dimension, outer, inner):
            if new[slot] is None:
                old[axis], new[slot] = split, moved
                break
    source = replace(before, splits=tuple(old))
    if source.dimensions == before.dimensions and context.holdings.local(x) is not None:
        local = context.holdings.local(x)
    elif source.dimensions == before.dimensions and before.partial:
        local = None
    else:
        source = source.summed()
        local = context.holdings.get(x, source)
    target = replace(source, splits=tuple(new))
    region = target.region(y.spec.shape, context.builder.rank)
    result = None if region is None else context.builder.emit(Reshape(shape_of(region)), local)[0]
    context.holdings.define(y, target, result)


def _digits(shape: Shape, dimension: int, outer: int, inner: int) -> list[tuple[int, Split]]:
    """The axes of `shape` that hold all of the digit between `outer` and `inner` elements."""
    sides = [(math.prod(shape[:axis]), math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return [
        (axis, Split(dimension, outer // above, inner // below))
        for axis, (above, below) in enumerate(sides)
        if outer % above == 0 and inner % below == 0
    ]


def moments(context: Context, call: Call) -> None:
    """The ranks that share a unit join their moments."""
    labelled(context, call)
    value, builder = call.outputs[0], context.builder
    placement, own = context.holdings.placement(value), context.holdings.local(value)

    def joined(ranks: tuple[int, ...]) -> Value | None:
        return own if own is None or len(ranks) == 1 else builder.emit(JoinMoments(ranks), own)[0]

    context.holdings.define(
        value, placement.summed(), joined(context.grid.along(builder.rank, placement.partial))
    )
    if context.norm_group and SAMPLE in placement.partial:
        context.of_group[value] = joined(_group(context, placement))


def merge_moments(context: Context, call: Call) -> None:
    labelled(context, call)
    if call.reads[0] in context.of_group:
        parts = context.of_group[call.reads[0]]
        context.of_group[call.outputs[0]] = parts and context.builder.emit(call.op, parts)[0]


def normalize_sums(context: Context, call: Call) -> None:
    """The weights need them over all ranks, and the input's gradient over its statistics' ranks."""
    labelled(context, call)
    placement = context.holdings.placement(call.outputs[0])
    if call.inputs[2] in context.of_group:
        terms = [context.holdings.local(value) for value in call.outputs]
        sums = context.builder.start_sum(terms, _group(context, placement))()
        context.of_group.update(zip(call.outputs, sums, strict=True))
    if placement.partial:
        context.holdings.sum_together(call.outputs)


def _operand(context: Context, call: Call, value: Value, placement: Placement) -> Value | None:
    normalizes = isinstance(call.op, norm.Normalize | norm.NormalizeSums | norm.NormalizeGradient)
    if normalizes and value in context.of_group:
        return context.of_group[value]
    return context.holdings.get(value, placement)


def _group(context: Context, placement: Placement) -> tuple[int, ...]:
    grid, rank, size = context.grid, context.builder.rank, context.norm_group or 1
    own = grid.coordinates(rank)[SAMPLE] // size
    sharing = grid.along(rank, placement.partial)
    return tuple(other for other in sharing if grid.coordinates(other)[SAMPLE] // size == own)
