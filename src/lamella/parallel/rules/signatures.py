"""Along which axes an op can be cut, in the manner of einsum.

Axes with one label are cut alike. A label that an output lacks is summed over. An axis with no
label is never cut, and an op with no signature runs whole on every rank.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from lamella.core.dtypes import Shape
from lamella.core.op import Copy, Op
from lamella.parallel.placement import Region, shape_of
from lamella.primitives import (
    attention,
    class_sums,
    gather,
    loss,
    movement,
    neighbours,
    norm,
    ranking,
    recurrent,
    reduce,
    sample_norm,
    scan,
    softmax,
    steps,
    transform,
    update,
)
from lamella.primitives.dropout import Dropout
from lamella.primitives.map import Map
from lamella.primitives.matmul import MatMul
from lamella.primitives.pointwise import Pointwise

#: A label for each axis; or None for a value that only the op's gradient reads, cut as the op is.
Labels = tuple[Hashable | None, ...] | None
Shapes = Sequence[Any]


class Signature(NamedTuple):
    #: Operands that are left out, at the end, have no labels.
    inputs: Sequence[Labels]
    outputs: Sequence[Labels]
    combine: np.ufunc = np.add
    #: For an op that holds sizes: the op for a region of its first output.
    localise: Callable[[Region], Op] | None = None


@singledispatch
def signature(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    return Signature([], [])


def _of(*kinds: type) -> Callable[[Any], Any]:
    def register(rule: Any) -> Any:
        for kind in kinds:
            signature.register(kind, rule)
        return rule

    return register


def _axes(shape: Shape, *, but: Sequence[int] = ()) -> tuple[int | None, ...]:
    """Each axis labelled by its position."""
    return tuple(None if axis in but else axis for axis in range(len(shape)))


def _broadcast(shape: Shape | None, whole: Shape, labels: Any) -> Labels:
    """The labels of an operand that broadcasts to `whole`."""
    skipped = len(whole) - len(shape or ())
    pairs = zip(shape or (), whole[skipped:], labels[skipped:], strict=True)
    return tuple(label if extent == full else None for extent, full, label in pairs)


def _alike(inputs: Shapes, outputs: Shapes, whole: Shape, labels: Any) -> Signature:
    given, made = (
        [_broadcast(shape, whole, labels) for shape in side] for side in (inputs, outputs)
    )
    return Signature(given, made)


@_of(Pointwise, Copy)
@_of(transform.Guarded, transform.NormalQuantile, transform.NormalProbability)
def _elementwise(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    return _alike(inputs, outputs, outputs[0], _axes(outputs[0]))


@_of(Map)
def _map(op: Map, inputs: Shapes, outputs: Shapes) -> Signature:
    """Reduced axes are cut only if every output is a sum over them."""
    whole = np.broadcast_shapes(op.shape, *inputs)
    reduced = [set(closing.axes) if closing else set() for closing in op.closings]
    summed = all(closing and closing.kind == "sum" for closing in op.closings)
    uncut = set.union(*reduced) - (set.intersection(*reduced) if summed else set())
    # Nothing but `shape` might tell a rank the extent of an axis that it gives.
    uncut |= {len(whole) - 1 - n for n, extent in enumerate(op.shape[::-1]) if extent != 1}
    return _alike(inputs, outputs, whole, _axes(whole, but=list(uncut)))


@_of(reduce.Broadcast)
def _spreading(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    rule: Signature = _elementwise(op, inputs, outputs)
    return rule._replace(localise=lambda region: reduce.Broadcast(shape_of(region)))


@_of(Dropout)
def _dropout(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    labels = _axes(inputs[0])
    return Signature([labels], [labels], localise=lambda region: Dropout(inputs[0], region))


@_of(update.Update)
def _update(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    weight, labels = inputs[0], _axes(inputs[0])
    given = [labels if shape == weight and slot != 1 else () for slot, shape in enumerate(inputs)]
    return Signature(given, [labels if shape == weight else () for shape in outputs])


@_of(update.CheckUpdate)
def _check_update(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    return Signature([*_update(op, inputs[:-1], ()).inputs, None], [()])


@_of(softmax.Softmax, softmax.LogSoftmax, softmax.SoftmaxGradient, softmax.LogSoftmaxGradient)
@_of(scan.CumulativeSum, reduce.ArgExtremum, movement.Concat)
@_of(ranking.TopPositions)
def _along_an_axis(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    labels = _axes(inputs[0], but=[op.axis])
    return Signature([labels] * len(inputs), [labels])


@_of(transform.Interpolate, transform.Slope, transform.Mix)
def _on_curves(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    labels = _axes(inputs[0], but=[1])
    return Signature([labels], [labels])


@_of(reduce.Sum, reduce.Extremum)
def _reducing(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    result = _axes(inputs[0], but=op.axes)
    if isinstance(op, reduce.Sum):
        return Signature([_axes(inputs[0])], [result])
    # An empty share has no maximum, and only samples can be shared out so thinly.
    labels = _axes(inputs[0], but=[0] if 0 in op.axes else [])
    return Signature([labels], [result], np.maximum if op.largest else np.minimum)


@_of(movement.Transpose)
def _transpose(op: movement.Transpose, inputs: Shapes, outputs: Shapes) -> Signature:
    return Signature([_axes(inputs[0])], [op.axes])


@_of(movement.Slice, movement.SliceGradient)
def _slice(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    """Only the axes that are taken whole and in order can be cut."""
    # Gradients have several pieces only after this pass.
    (piece,) = getattr(op, "pieces", [op])
    lines = enumerate(zip(inputs[0], outputs[0], piece.steps, strict=True))
    labels = tuple(axis if old == new and step == 1 else None for axis, (old, new, step) in lines)

    def localise(region: Region) -> Op:
        own = zip(labels, piece.shape, shape_of(region), strict=True)
        local = replace(piece, shape=tuple(n if label is None else cut for label, n, cut in own))
        return local if op is piece else movement.SliceGradient((local,), shape_of(region))

    return Signature([labels], [labels], localise=localise)


@_of(movement.Roll)
def _roll(op: movement.Roll, inputs: Shapes, outputs: Shapes) -> Signature:
    labels = _axes(inputs[0], but=[axis for axis, shift in enumerate(op.shifts) if shift])
    return Signature([labels], [labels])


@_of(gather.Gather, gather.ScatterAdd)
def _gather(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    """The picks can be cut along any axis, but not what they are picked from."""
    forward = isinstance(op, gather.Gather)
    picking = op if forward else op.gather
    source, picks = (inputs[0], outputs[0]) if forward else (outputs[0], inputs[0])
    pairs = zip(picking.axes, source, strict=True)
    x = tuple(
        axis if axis is not None and extent == picks[axis] else None for axis, extent in pairs
    )
    whole = tuple(picks[axis] for axis in picking.along)
    indices = [_broadcast(shape, whole, picking.along) for shape in inputs[1:]]
    if forward:
        return Signature([x, *indices], [_axes(picks)])
    return Signature(
        [_axes(picks), *indices], [x], localise=lambda region: replace(op, shape=shape_of(region))
    )


@_of(MatMul)
def _matmul(op: MatMul, inputs: Shapes, outputs: Shapes) -> Signature:
    stack = np.broadcast_shapes(*(shape[:-2] for shape in inputs))
    a, b = (_broadcast(shape[:-2], stack, _axes(stack)) or () for shape in inputs)
    left = ("inner", "rows") if op.transpose_a else ("rows", "inner")
    right = ("columns", "inner") if op.transpose_b else ("inner", "columns")
    return Signature([a + left, b + right], [(*_axes(outputs[0][:-2]), "rows", "columns")])


@_of(attention.Attention, attention.AttentionGradient)
def _attention(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    """A cut would renumber the queries, which causality counts, and could part a group of heads."""
    forward, (q, k, _, _, bias) = getattr(op, "attention", op), inputs[:5]
    rows = (0, 1 if k[1] in (1, q[1]) else None, None if forward.causal else 2)
    keys = _broadcast(k[:2], q[:2], rows[:2])
    scores = _broadcast(bias and bias[:3], q[:3], rows)
    given = [rows, keys, keys, (0,), scores, rows, ()]
    if op is forward:
        return Signature(given, [rows, rows])
    return Signature([*given, rows, rows, rows], [rows, keys, keys, scores])


@_of(loss.LossSum, loss.LossGradient, loss.LossTargetGradient)
def _loss(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    labels = _axes(inputs[0], but=[1])
    cells = labels[:1] + labels[2:]
    given = [labels if len(shape or ()) == len(labels) else cells for shape in inputs[:3]]
    return Signature(given, [() if isinstance(op, loss.LossSum) else labels])


@_of(class_sums.ClassSums, class_sums.ClassSumsGradient)
def _class_sums(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    labels = _axes(inputs[0], but=[1])
    cells = labels[:1] + labels[2:]
    result = (0,) if isinstance(op, class_sums.ClassSums) else labels
    return Signature([labels, cells, cells, (0,)][: len(inputs)], [result])


@_of(norm.Moments, norm.Normalize, norm.NormalizeSums, norm.NormalizeGradient)
def _batch_norm(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    shape = inputs[0]
    x = _axes(shape, but=op.axes if len(op.axes) > 1 else ())
    unit = tuple(x[axis] for axis in op.axes)
    statistics, mask = (None, unit[0]), _broadcast(inputs[-1], shape, x)
    if isinstance(op, norm.Moments):
        return Signature([x, mask], [(None, *statistics)])
    if isinstance(op, norm.Normalize):
        return Signature([x, statistics, unit, unit, mask], [x])
    if isinstance(op, norm.NormalizeSums):
        return Signature([x, x, statistics, mask], [unit, unit])
    return Signature([x, x, statistics, unit, unit, unit, mask], [x])


@_of(norm.MergeMoments)
def _merge_moments(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    return Signature([(None, None, "unit")], [(None, "unit")])


@_of(sample_norm.SampleNorm, sample_norm.SampleNormGradient)
def _sample_norm(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    forward, shape = getattr(op, "norm", op), inputs[0]
    grouped = isinstance(forward, sample_norm.GroupNorm)
    x = _axes(shape, but=range(1, len(shape)) if grouped else forward.axes)
    mask = _broadcast(inputs[-1], shape, x)
    if forward is op:
        return Signature([x, (), (), mask], [x, None])
    return Signature([x, x, None, (), mask], [x, (), ()])


@_of(steps.TakeSteps, steps.ReturnSteps)
def _steps(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    labels = _axes(inputs[0], but=[op.axis])
    return Signature([labels, (0,)], [labels])


@_of(steps.PackedSources, steps.UnpackedSources, steps.SourcesByLength, steps.ResizeMask)
@_of(steps.PaddedSources, steps.WindowMask, neighbours.Neighbours)
@_of(recurrent.LastStep, recurrent.LastStepGradient)
def _by_sample(op: Op, inputs: Shapes, outputs: Shapes) -> Signature:
    return Signature([(0,)] * len(inputs), [(0,)] * len(outputs))


@_of(recurrent.Recurrence, recurrent.RecurrenceGradient)
def _recurrence(op: Any, inputs: Shapes, outputs: Shapes) -> Signature:
    def of_slot(slot: int) -> Labels:
        return () if recurrent.WEIGHT <= slot <= recurrent.EXTRA else (0,)

    given, trace = [of_slot(slot) for slot in range(len(inputs))], (None, 0)
    if isinstance(op, recurrent.RecurrenceGradient):
        return Signature([*given[:-1], trace], [of_slot(slot) for slot in op.wanted])
    return Signature(given, [(0,)] * (len(outputs) - op.traced) + [trace] * op.traced)
