"""Follows the batch axis through a graph, to show without a run that samples stay apart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lamella import aten
from lamella.core.array import Spec
from lamella.core.dtypes import INT64, Buffer, Shape
from lamella.onnx.folding import Budget
from lamella.onnx.program import Program
from lamella.onnx.values import Value

# An op that is not named in this file must work element by element, with broadcasting.

#: For the ops that work along axes, which argument names them.
_ALONG = {
    **dict.fromkeys(("amax", "amin", "argmax", "argmin", "logsumexp", "mean", "prod", "sum"), 1),
    **dict.fromkeys(("_safe_softmax", "cumprod", "cumsum", "log_softmax", "softmax"), 1),
    **dict.fromkeys(("cat", "flip", "gather", "scatter_reduce", "select", "slice"), 1),
    **dict.fromkeys(("linalg_vector_norm", "topk"), 2),
}
#: For the ops that treat each entry of the first axis by itself, the arguments that have that axis.
_ON_BATCH: dict[str, Sequence[int]] = {
    **dict.fromkeys(("lamella.conv", "lamella.local_response_norm", "lamella.pool"), (0,)),
    **dict.fromkeys(("batch_norm.default", "convolution.default", "group_norm.default"), (0,)),
    "affine_grid_generator.default": (0,),
    "grid_sampler.default": (0, 1),
    "lamella.recurrent": (1, 3, 4),
}


class _Place(NamedTuple):
    """Entry i of this axis comes from sample `i // step % count` alone."""

    axis: int
    step: int


def keeps_samples_apart(
    program: Program, inputs: Sequence[Spec], budget: Budget, trusts_picks: bool
) -> bool:
    """False leaves it open. If it `trusts_picks`, a sample's indices point into that sample."""
    program = replace(program, batching=program.batching._replace(size=None))
    builder = program.builder(program.stored_in, budget)
    graph, count = builder.graph(program.own_outputs(builder, inputs)), inputs[0].shape[0]
    shapes = {ref: tensor.shape for ref, tensor in builder.tensors.items()}
    named = ((ref, x) for ref, x in builder.sources.items() if isinstance(x, str))
    places = {ref: _Place(0, 1) for ref, name in named if name in program.graph.inputs}
    learned = {
        ref for ref, x in builder.sources.items() if isinstance(x, str) and x in program.weights
    }
    varying = {*places, *learned}
    for node in graph.nodes:
        if not varying.isdisjoint(node.reads):
            varying.update(filter(None, node.outputs))
        reads = [(n, ref) for n, arg in enumerate(node.args) for ref in _refs(arg) if ref in places]
        operands = [(n, ref, places[ref]) for n, ref in reads]
        if pick := _pick_of_samples(node, places):
            if pick in places and trusts_picks:
                del operands[0]
            elif pick not in varying:  # As in `x[arange(len(x)), last]`.
                indices = builder.computed(Value(builder, shapes[pick], INT64, ref=pick))
                if place := _place_in(indices // places[node.args[0]].step % count, count):
                    operands[0] = 1, pick, place
        found = {_moved(node, *operand, shapes, count) for operand in operands}
        if None in found or len(found) > 1:
            return False
        places |= {ref: place for ref in node.outputs for place in found if ref and place}
    ends = zip(graph.outputs, program.batching.output_axes, strict=True)
    return all(places[ref] == (axis, 1) for ref, axis in ends if ref in places)


def _pick_of_samples(node: aten.Node, places: Mapping[aten.Ref, _Place]) -> aten.Ref | None:
    """The indices with which a call picks along the batch axis, if it does."""
    if node.name != "index" or node.args[0] not in places:
        return None
    picks: dict[int, aten.Ref | None] = dict(enumerate(node.args[1]))
    return picks.get(places[node.args[0]].axis)


def _place_in(samples: Buffer, count: int) -> _Place | None:
    """That of an array whose elements come from these samples."""
    for axis, extent in enumerate(samples.shape):
        if extent == count and (np.moveaxis(samples, axis, -1) == np.arange(count)).all():
            return _Place(axis, 1)
    return None


def _refs(arg: object) -> set[aten.Ref]:
    if isinstance(arg, tuple):
        return {ref for item in arg for ref in _refs(item)}
    return {arg} if isinstance(arg, aten.Ref) else set()


def _moved(
    node: aten.Node,
    slot: int,
    ref: aten.Ref,
    place: _Place,
    shapes: Mapping[aten.Ref, Shape],
    count: int,
) -> _Place | None:
    """Where the result has the samples of the operand in this slot, if it keeps them apart."""
    old, new = shapes[ref], shapes[next(filter(None, node.outputs))]
    if node.name != "reshape":
        axis = _new_axis(node, slot, ref, place.axis, shapes, len(new))
        return None if axis is None else _Place(axis, place.step)
    stride = place.step * math.prod(old[place.axis + 1 :])
    for axis, extent in enumerate(new):
        inner = math.prod(new[axis + 1 :])
        if inner and stride and stride % inner == 0 and extent * inner % (stride * count) == 0:
            return _Place(axis, stride // inner)
    return None


def _new_axis(
    node: aten.Node,
    slot: int,
    ref: aten.Ref,
    axis: int,
    shapes: Mapping[aten.Ref, Shape],
    ndim: int,
) -> int | None:
    args, own = node.args, len(shapes[ref])
    later = own - 1 - axis
    if node.op in _ON_BATCH:
        return 0 if not axis and slot in _ON_BATCH[node.op] else None
    if node.name in _ALONG:
        axes = given if isinstance(given := args[_ALONG[node.name]], tuple) else (given,)
        return None if axis in axes else axis - (ndim < own) * sum(n < axis for n in axes)
    match node.name:
        case "permute":
            return int(args[1].index(axis))
        case "index":
            first: int = args[1].count(None)
            end = first + max(len(shapes[pick]) for pick in args[1][first:])
            if slot:
                return end - 1 - later
            if axis < len(args[1]):
                return axis if axis < first else None
        case "einsum":
            terms, _, result = args[0].partition("->")
            pairs = zip(terms.split(","), args[1], strict=True)
            labels = {_labels(term, own)[axis] for term, x in pairs if x == ref}
            ends = _labels(result, ndim)
            return ends.index(labels.pop()) if len(labels) == 1 and labels <= {*ends} else None
        case "matmul" if later == slot:
            return None
        case "linear" if slot or not later:
            return None
        case "layer_norm" if slot or later < len(args[1]):
            return None
        case "constant_pad_nd" if any(args[1][2 * later : 2 * later + 2]):
            return None
    return ndim - 1 - later


def _labels(term: str, ndim: int) -> list[str | int]:
    """Those of an einsum's axes. Its dots stand for axes that are counted from the last."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after]
