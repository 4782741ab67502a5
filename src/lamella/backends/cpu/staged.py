"""The adapter that gives a product's or a convolution's kernel a last stage."""

from dataclasses import replace
from typing import Any

from lamella.backends.adapters import broadcast_strides, merged_axes, require
from lamella.backends.cpu.binding import adapted, adapts, routine
from lamella.backends.cpu.conv import conv_kernel
from lamella.backends.cpu.endings import ending_settings
from lamella.backends.cpu.expressions import expression_settings, has_kernel
from lamella.backends.cpu.matmul import product_routine, result_layout, with_compact_factors
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import FLOAT32, Shape
from lamella.core.layout import channels_last, element_strides
from lamella.primitives.fused import FusedConv
from lamella.primitives.map import Map
from lamella.primitives.matmul import MatMul
from lamella.primitives.staged import Staged

# Of a stage's inputs and outputs together.
_MOST_OPERANDS = 32


def can_stage(op: Staged) -> bool:
    """Whether there is a kernel for it. Without one, the two parts are better left apart."""
    if isinstance(op.first, FusedConv):
        geometry = op.first.conv.geometry
        if op.first.moments or geometry.algorithm == "im2col" or geometry.window.rank > 3:
            return False
    few = len(op.stage.operands) + len(op.stage.outputs) <= _MOST_OPERANDS
    return few and op.stage.operands[0] == FLOAT32 and has_kernel(Map(op.stage))


@adapts(Staged)
def _staged(request: Request, op: Staged) -> Kernel:
    require(can_stage(op))
    if isinstance(op.first, MatMul):
        request = with_compact_factors(request)
    shape, count = request.outputs[0].shape, len(request.inputs)
    own, others = op.split(range(count))
    outputs = range(count, count + len(request.outputs))
    core = replace(
        request,
        op=op.first,
        inputs=request.inputs[: len(own)],
        layouts=request.layouts[: len(own)],
        outputs=(Spec(shape, FLOAT32),),
        strides=request.strides[: len(own)],
    )
    if isinstance(op.first, MatMul):
        peers = [request.layouts[slot] for slot in others if request.inputs[slot].shape == shape]
        layout = request.target or next(filter(None, peers), None) or result_layout(core, op.first)
    else:
        layout = channels_last(len(shape))
    # The kernel writes its result to the first output, from where the stage reads it.
    dense = broadcast_strides(shape, element_strides(shape, layout), len(shape))
    strides = [
        dense,
        *(broadcast_strides(request.inputs[n].shape, request.steps(n), len(shape)) for n in others),
        *[dense] * len(op.stage.outputs),
    ]
    forms: dict[int, Any] = {
        slot: request.as_it_lies(slot) for slot in range(count) if request.inputs[slot]
    }
    if isinstance(op.first, MatMul):
        first = product_routine(core, op.first, layout, strides)
        own_settings = dict(first.settings) | ending_settings(op.stage, op.keeps, tuple(strides))
    else:
        kernel = conv_kernel(core, op.first)
        forms |= enumerate(kernel.forms)
        (first,) = kernel.routines
        own_settings = dict(first.settings) | _image_settings(op.first, shape, strides)
    assert first.slots is not None
    slots = [count if slot == len(own) else slot for slot in first.slots]
    slots += [count, *others, *outputs[op.keeps :]]
    settings = own_settings | expression_settings(op.stage, "stage_")
    return adapted(request, [routine(first.name, settings, slots)], layout=layout, forms=forms)


def _image_settings(op: FusedConv, shape: Shape, strides: list[Shape]) -> dict[str, Any]:
    """A convolution's axes are the samples, three of space, and the channels."""
    samples, channels, *space = zip(shape, *strides, strict=True)
    unit = (1,) + (0,) * len(strides)
    if replace(op.conv.geometry, groups=1).pointwise:
        cells = merged_axes([samples, *space])
        axes = [*[unit] * (4 - len(cells)), *cells, channels]
    else:
        axes = [samples, *[unit] * (3 - len(space)), *space, channels]
    extents, *steps = zip(*axes, strict=True)
    return {"stage_shape": extents, "stage_strides": sum(steps, ())}
