"""Adapters for batch normalisation, alone and with an activation and a residual."""

import math
from typing import Any

from lamella.backends.cuda.binding import adapts, launch, offer, one_launch, real_type
from lamella.backends.cuda.memory import Scratch
from lamella.backends.cuda.reduce import Partials
from lamella.backends.cuda.structs import Struct, numbering, walk, walk_of
from lamella.core.array import Spec
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.layout import Layout, axes_last
from lamella.primitives import fused, norm


class _Matrix:
    """x with the axes of its units last, and so a matrix (rows, units)."""

    def __init__(self, x: Spec, axes: tuple[int, ...]) -> None:
        self.shape, self.size = x.shape, x.size
        self.layout = axes_last(len(x.shape), axes)
        self.units = math.prod(x.shape[axis] for axis in axes)
        self.rows = x.size // self.units

    def masked_by(self, mask: Buffer | None) -> tuple[Buffer | None, Struct]:
        return mask, walk_of(mask, self.shape, self.layout)

    def at(self, *slots: int) -> dict[int, Layout]:
        return dict.fromkeys(slots, self.layout)


@adapts(norm.Moments)
def _moments(request: Request, op: norm.Moments) -> Kernel:
    matrix, scratch = _Matrix(request.inputs[0], op.axes), Scratch()
    partials = Partials(scratch, real_type(request.inputs[0]), matrix.rows, matrix.units, lanes=3)
    kept, summed = walk([matrix.units], [1], [0]), walk([matrix.rows], [matrix.units], [0])

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        x, mask = inputs[0], matrix.masked_by(inputs[1])
        return [
            partials.gathering("moment_parts", memory, x, kept, summed, *mask),
            *partials.finishing("finish_moments", memory, x, kept, *mask, *outputs),
        ]

    return offer(request, bind, matrix.at(0), scratch=scratch)


@adapts(norm.MergeMoments)
def _merge(request: Request, op: norm.MergeMoments) -> Kernel:
    parts, _, units = request.inputs[0].shape
    # It works in double either way, and a float32 model need not compile the other kernels.
    bind = one_launch("merge_moments", FLOAT32, units, parts, float(op.eps))
    return offer(request, bind)


@adapts(norm.StoredStatistics)
def _stored(request: Request, op: norm.StoredStatistics) -> Kernel:
    real, units = real_type(*request.inputs), request.inputs[0].size
    bind = one_launch("stored_statistics", real, units, float(op.eps))
    return offer(request, bind)


@adapts(norm.TrackStatistics)
def _track(request: Request, op: norm.TrackStatistics) -> Kernel:
    real, units = real_type(*request.inputs[1:3]), request.inputs[1].size
    momentum = -1.0 if op.momentum is None else float(op.momentum)
    rule = (momentum, op.overwrite_first, float(op.count_offset))

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        mean, variance, batches, copy = outputs
        return [
            launch("track_statistics", real, units, *rule, *inputs, mean, variance, copy),
            launch("count_batch", real, 1, units, inputs[0], inputs[3], batches),
        ]

    return offer(request, bind)


@adapts(norm.Normalize, fused.FusedNormalize)
def _normalize(request: Request, op: Any) -> Kernel:
    x, _, scale, shift, last = request.inputs
    matrix, is_fused = _Matrix(x, op.axes), isinstance(op, fused.FusedNormalize)
    real = real_type(x, scale, shift, last if is_fused else None)
    flags = (op.relu, op.add_last) if is_fused else (False, False)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        mask, addend = (None, inputs[4]) if is_fused else (inputs[4], None)
        operands = (*inputs[:4], *matrix.masked_by(mask), addend, *flags, *outputs)
        return [launch("normalize", real, x.size, matrix.units, *operands)]

    images = (0, 4) if is_fused else (0,)
    return offer(request, bind, matrix.at(*images), matrix.at(0), overwrites=images)


@adapts(norm.NormalizeSums, fused.GatedSums)
def _sums(request: Request, op: Any) -> Kernel:
    gated, scratch = isinstance(op, fused.GatedSums), Scratch()
    keeps, matrix = gated and op.keep, _Matrix(request.inputs[0], op.axes)
    real = real_type(*request.inputs[:2], *(request.inputs[3:] if gated else ()))
    partials = Partials(scratch, real, matrix.rows, matrix.units, lanes=2)

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        gate, mask = (inputs[3:], None) if gated else ([None] * 3, inputs[3])
        operands = (*inputs[:3], *gate, *matrix.masked_by(mask), outputs[0] if keeps else None)
        return [
            partials.gathering("normalize_sum_parts", memory, *operands),
            *partials.finishing("finish_sums", memory, *outputs[-2:]),
        ]

    kept = (0,) if keeps else ()
    forms = matrix.at(0, 1, 5)
    return offer(request, bind, forms, matrix.at(*kept), scratch=scratch, overwrites=kept)


@adapts(norm.NormalizeGradient, fused.GatedNormalizeGradient)
def _gradient(request: Request, op: Any) -> Kernel:
    gated = isinstance(op, fused.GatedNormalizeGradient)
    matrix = _Matrix(request.inputs[0], op.axes)
    real = real_type(*request.inputs[:2], *request.inputs[3 : 6 + gated])

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        shift, mask = (inputs[6], None) if gated else (None, inputs[6])
        operands = (*inputs[:6], shift, *matrix.masked_by(mask), *outputs)
        return [launch("normalize_gradient", real, matrix.size, matrix.units, *operands)]

    return offer(request, bind, matrix.at(0, 1), matrix.at(0), overwrites=(0, 1))


@adapts(fused.FoldNorm)
def _fold(request: Request, op: fused.FoldNorm) -> Kernel:
    weight, bias, _, scale, shift = request.inputs
    real, groups = real_type(weight, bias, scale, shift), op.groups
    shape = (groups, weight.shape[0] // groups, weight.shape[1], math.prod(weight.shape[2:]))
    axes = (0, 2) if op.transposed else (0, 1)
    unit_of = walk(shape, numbering(shape, axes), range(4))
    bind = one_launch("fold_norm", real, weight.size, scale.size, unit_of)
    return offer(request, bind)
