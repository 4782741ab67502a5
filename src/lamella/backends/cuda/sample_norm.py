"""Adapters for group and layer normalisation, which work in the layout that x comes in."""

from collections.abc import Sequence
from typing import Any

from lamella.backends.cuda.binding import adapts, launch, offer, real_type
from lamella.backends.cuda.memory import Scratch
from lamella.backends.cuda.reduce import Partials, kept_and_summed, rows_and_columns
from lamella.backends.cuda.structs import Struct, numbering, walk, walk_of
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import Buffer
from lamella.core.layout import element_strides
from lamella.primitives.sample_norm import GroupNorm, LayerNorm, SampleNorm, SampleNormGradient


class _View:
    """x under a shape in which units and weights each have whole axes: groups have their own."""

    def __init__(self, request: Request, op: SampleNorm) -> None:
        self.x = request.inputs[0]
        self.layout = request.shared_layout(self.x)
        shape, strides = self.x.shape, element_strides(self.x.shape, self.layout)
        weight_axes = op.weight_axes()
        #: The axes along which a unit extends.
        self.inner: Sequence[int] = weight_axes
        if isinstance(op, GroupNorm):
            width = shape[1] // op.groups
            shape = (shape[0], op.groups, width, *shape[2:])
            strides = (strides[0], strides[1] * width, *strides[1:])
            self.inner, weight_axes = range(2, len(shape)), (1, 2)
        self.shape, self.strides, axes = shape, strides, range(len(shape))
        #: The axes along which the weights stay the same.
        self.shared = [axis for axis in axes if axis not in weight_axes]
        self.units = rows_and_columns(shape, self.inner)[1]
        order = sorted(axes, key=lambda axis: -strides[axis])
        unit_axes = [axis for axis in axes if axis not in self.inner]
        self._places = tuple(
            field
            for counted in (unit_axes, weight_axes)
            for field in walk(shape, numbering(shape, counted), order)
        )

    def in_mask(self, mask: Buffer | None) -> Struct:
        return walk_of(mask, self.x.shape, self.layout)

    def places(self, mask: Buffer | None) -> Struct:
        return (*self._places, *self.in_mask(mask))

    def walks(self, summed: Sequence[int]) -> tuple[Struct, Struct]:
        return kept_and_summed(self.shape, self.strides, summed)


@adapts(GroupNorm, LayerNorm)
def _normalize(request: Request, op: SampleNorm) -> Kernel:
    real, view, scratch = real_type(*request.inputs[:3]), _View(request, op), Scratch()
    partials = Partials(scratch, real, *rows_and_columns(view.shape, view.inner), lanes=3)
    kept, summed = view.walks(view.inner)

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        (x, scale, shift, mask), (y, statistics) = inputs, outputs
        masked, head = (mask, view.in_mask(mask)), (x.size, view.units, view.places(mask))
        return [
            partials.gathering("moment_parts", memory, x, kept, summed, *masked),
            *partials.finishing("finish_moments", memory, x, kept, *masked, statistics),
            launch("sample_statistics", real, view.units, float(op.eps), statistics),
            launch("sample_normalize", real, *head, x, statistics, scale, shift, mask, y),
        ]

    return offer(request, bind, {0: view.layout}, {0: view.layout}, scratch=scratch)


@adapts(SampleNormGradient)
def _gradient(request: Request, op: SampleNormGradient) -> Kernel:
    real = real_type(*request.inputs[:2], request.inputs[3])
    view, scratch = _View(request, op.norm), Scratch()
    by_unit, by_weight = (
        Partials(scratch, real, *rows_and_columns(view.shape, axes), lanes=2)
        for axes in (view.inner, view.shared)
    )

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        mask = inputs[4]
        head, sums = (view.units, view.places(mask)), by_unit.sums(memory)
        unscaled = (*head, *inputs[:3], None, mask)
        return [
            by_unit.gathering("sample_sum_parts", memory, *view.walks(view.inner), *head, *inputs),
            *by_unit.folding(memory, 1)[0],
            launch("sample_norm_gradient", real, view.x.size, *head, sums, *inputs, outputs[0]),
            by_weight.gathering("sample_sum_parts", memory, *view.walks(view.shared), *unscaled),
            *by_weight.finishing("finish_sums", memory, *outputs[1:]),
        ]

    forms = dict.fromkeys((0, 1), view.layout)
    return offer(request, bind, forms, {0: view.layout}, scratch=scratch)
