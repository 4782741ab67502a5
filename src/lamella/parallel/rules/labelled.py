"""The calls that need no cells from beyond a cut: each rank runs the op on its share."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamella.compiler.program import Call, Value
from lamella.core.dtypes import Shape
from lamella.parallel.messages import JoinMoments
from lamella.parallel.placement import SAMPLE, Placement, Split, shape_of
from lamella.parallel.rules.context import Context
from lamella.parallel.rules.signatures import Labels, Signature, signature
from lamella.primitives import norm
from lamella.primitives.elementwise import Add
from lamella.primitives.movement import Reshape

#: How the axes with each label are split.
Cut = dict[Hashable, Split]
_NORMALIZING = (norm.Normalize, norm.NormalizeSums, norm.NormalizeGradient)


def signature_of(call: Call) -> Signature:
    """With labels for every operand, and for each of its axes."""
    inputs, outputs = ([v and v.spec.shape for v in side] for side in (call.inputs, call.outputs))
    rule = signature(call.op, inputs, outputs)
    return rule._replace(
        inputs=_filled(rule.inputs, inputs), outputs=_filled(rule.outputs, outputs)
    )


def _filled(given: Sequence[Labels], shapes: Sequence[Any]) -> list[Labels]:
    """The operands and the axes that a signature leaves out have no label."""
    filled: list[Labels] = []
    for slot, shape in enumerate(shapes):
        labels, ndim = given[slot] if slot < len(given) else (), len(shape or ())
        filled.append(None if labels is None else (*labels, *[None] * ndim)[:ndim])
    return filled


def choose_cut(context: Context, call: Call, rule: Signature) -> Cut:
    """A call is cut as its operands are, the largest first. A gradient is cut as its value was."""
    operands = [(v, labels) for v, labels in zip(call.inputs, rule.inputs, strict=True) if v]
    for value, labels in operands:
        if labels is None:
            return context.cuts[value]
    largest_first = sorted(operands, key=lambda operand: -operand[0].spec.size)
    models = [(labels, context.following(value)) for value, labels in largest_first]
    shape = call.outputs[0].spec.shape
    if call.origin.phase == "backward" and (was := context.forward.get((call.origin.path, shape))):
        models.insert(0, (rule.outputs[0], context.feasible(was, shape)))
    wishes = [
        (label, split)
        for labels, splits in models
        for label, split in zip(labels or (), splits, strict=False)
        if label is not None and split
    ]
    # A dimension of one rank only says what an axis means, so it gives way to any that cuts.
    wishes.sort(key=lambda wish: context.grid.extents[wish[1].dimension] == 1)
    cut: Cut = {}
    for label, split in wishes:
        if label not in cut and all(split.dimension != other.dimension for other in cut.values()):
            cut[label] = split
    return cut


def apply_cut(
    context: Context, call: Call, rule: Signature, cut: Cut, homes: Sequence[Value] = ()
) -> None:
    """Runs the call on each rank's share. `homes` are the local arrays of state that it writes."""
    values, grid = context.values, context.grid

    def placed(labels: Labels, value: Value) -> Placement:
        if labels is None:
            return Placement.copies(grid, len(value.spec.shape))
        return Placement(grid, tuple(None if label is None else cut.get(label) for label in labels))

    def share_of(value: Value, labels: Labels) -> Value | None:
        if labels is None:  # It is cut as this call is already.
            return values.local(value)
        if isinstance(call.op, _NORMALIZING) and value in context.of_group:
            return context.of_group[value]
        return values.get(value, placed(labels, value))

    operands = [
        v and share_of(v, labels) for v, labels in zip(call.inputs, rule.inputs, strict=True)
    ]
    placements = [placed(*pair) for pair in zip(rule.outputs, call.outputs, strict=True)]
    results: list[Any] = [None] * len(placements)
    region = placements[0].region(call.outputs[0].spec.shape, context.builder.rank)
    if region is not None:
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
        values.define(value, placement, result)


def labelled(context: Context, call: Call) -> None:
    rule = signature_of(call)
    apply_cut(context, call, rule, choose_cut(context, call, rule))


def addition(context: Context, call: Call) -> None:
    """The terms of two sums are added before they travel, as for a weight that is used twice."""
    first, second = map(context.values.settled_placement, call.reads)
    are_sums = first == second and first.partial and first.combine is np.add
    if are_sums and call.reads[0].spec.shape == call.reads[1].spec.shape:
        terms = [context.values.local(value) for value in call.reads]
        total = terms[0] and context.builder.emit(Add(), *terms)[0]
        context.values.define(call.outputs[0], first, total)
    else:
        labelled(context, call)


def reshape(context: Context, call: Call) -> None:
    """A split is kept where its cells are a digit of one new axis."""
    x, y = call.reads[0], call.outputs[0]
    before = context.values.settled_placement(x)
    # A reshape has no work to share out, so it stays where its input is.
    source, target = _across_reshape(before, x.spec.shape, y.spec.shape)
    local = context.values.local(x)
    if source.dimensions != before.dimensions or (local is None and not before.partial):
        source, target = source.summed(), target.summed()
        local = context.values.get(x, source)
    region = target.region(y.spec.shape, context.builder.rank)
    result = None if region is None else context.builder.emit(Reshape(shape_of(region)), local)[0]
    context.values.define(y, target, result)


def _across_reshape(placement: Placement, old: Shape, new: Shape) -> tuple[Placement, Placement]:
    """The placement with just the splits that can be kept, in the old shape and in the new."""
    before: list[Split | None] = [None] * len(old)
    after: list[Split | None] = [None] * len(new)
    extents = placement.grid.extents
    splits = [(axis, split) for axis, split in enumerate(placement.splits) if split and all(old)]
    splits.sort(key=lambda pair: (extents[pair[1].dimension] == 1, pair[1].dimension))
    for axis, split in splits:
        outer, inner = math.prod(old[:axis]) * split.outer, math.prod(old[axis + 1 :]) * split.inner
        for slot, moved in _digits(new, split.dimension, outer, inner):
            if after[slot] is None:
                before[axis], after[slot] = split, moved
                break
    return replace(placement, splits=tuple(before)), replace(placement, splits=tuple(after))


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
    placement, own = context.values.placement(value), context.values.local(value)

    def joined(ranks: tuple[int, ...]) -> Value | None:
        return own if own is None or len(ranks) == 1 else builder.emit(JoinMoments(ranks), own)[0]

    context.values.define(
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
    placement = context.values.placement(call.outputs[0])
    if call.inputs[2] in context.of_group:
        terms = [context.values.local(value) for value in call.outputs]
        sums = context.builder.start_sum(terms, _group(context, placement))()
        context.of_group.update(zip(call.outputs, sums, strict=True))
    if placement.partial:
        context.values.sum_together(call.outputs)


def _group(context: Context, placement: Placement) -> tuple[int, ...]:
    grid, rank, size = context.grid, context.builder.rank, context.norm_group or 1
    own = grid.coordinates(rank)[SAMPLE] // size
    sharing = grid.along(rank, placement.partial)
    return tuple(other for other in sharing if grid.coordinates(other)[SAMPLE] // size == own)
