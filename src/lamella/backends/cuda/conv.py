"""The adapter for convolution, its transpose and its weight gradient.

Each computes one of (x, weight, y) from the other two, all with channels last. Dense layers and
their like go to cuBLAS, other float32 convolutions to cuDNN, and the rest to a plain kernel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamella.backends.cuda import dnn
from lamella.backends.cuda.binding import adapts, launch, offer, real_type
from lamella.backends.cuda.dnn import WEIGHT, X, Y
from lamella.backends.cuda.matmul import Products
from lamella.backends.cuda.memory import Scratch, copying, zeroing
from lamella.backends.cuda.session import settings, start
from lamella.backends.cuda.structs import window_struct
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import FLOAT32, UINT8, Buffer, DType, Shape
from lamella.core.layout import channels_last
from lamella.primitives.conv import Conv, ConvGeometry, ConvTranspose, ConvWeightGradient
from lamella.primitives.window import Window

#: Takes the op's two factors and its result, and the scratch memory.
_Method = Callable[[Sequence[Buffer], Any], list[BoundLaunch]]
# The first two inputs of each op, and its output.
_ROLES: dict[Any, tuple[int, ...]] = {
    Conv: (X, WEIGHT, Y),
    ConvTranspose: (Y, WEIGHT, X),
    ConvWeightGradient: (X, Y, WEIGHT),
}
_PLAIN_KERNELS = {X: "plain_conv_transpose", WEIGHT: "plain_weight_gradient", Y: "plain_conv"}
# NumPy has no bfloat16, so its bits are held as integers.
_BFLOAT16 = np.dtype(np.uint16)


@adapts(*_ROLES)
def _convolve(request: Request, op: Any) -> Kernel:
    geometry, roles, scratch = op.geometry, _ROLES[type(op)], Scratch()
    real, result, batch = real_type(*request.inputs), roles[2], request.inputs[0].shape[0]
    plain = _plainly(geometry, batch, result, real)
    method, name = None, "cudnn"
    if geometry.pointwise:
        method, name = _as_product(Products(scratch, request, geometry.precision), result), "cublas"
    elif real == FLOAT32 and geometry.algorithm != "im2col":
        method = _through_cudnn(geometry, batch, roles, scratch)

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        launches = (method or plain)([*inputs[:2], *outputs], memory)
        if len(inputs) > 2 and inputs[2] is not None:
            y = outputs[0]
            launches.append(launch("add_bias", real, y.size, y.shape[1], inputs[2], y))
        return launches

    images = dict.fromkeys((0, 1), channels_last(2 + geometry.window.rank))
    return offer(request, bind, images, images, scratch=scratch, name=name if method else "plain")


def _as_product(products: Products, result: int) -> _Method:
    def method(buffers: Sequence[Buffer], memory: Any) -> list[BoundLaunch]:
        a, b, c = (x.transpose(channels_last(x.ndim)).reshape(-1, x.shape[1]) for x in buffers)
        factors = {X: (a, b), WEIGHT: (b.T, a), Y: (a, b.T)}
        return [products.of(memory, *factors[result], c)]

    return method


def _plainly(geometry: ConvGeometry, batch: int, result: int, real: DType) -> _Method:
    groups, name = geometry.groups, _PLAIN_KERNELS[result]
    grouping = (groups, geometry.in_channels // groups, geometry.out_channels // groups)
    summed = [batch * math.prod(geometry.window.output)] if result == WEIGHT else []
    head = (window_struct(geometry.window), grouping, *summed)
    return lambda buffers, _: [launch(name, real, buffers[-1].size, *head, *buffers)]


def _through_cudnn(
    geometry: ConvGeometry, batch: int, roles: Sequence[int], scratch: Scratch
) -> _Method | None:
    window, result = geometry.window, roles[-1]
    symmetric = _is_symmetric(window)
    # Few of cuDNN's algorithms take other padding, so there it is made real in a copy of x.
    size = window.input if symmetric else _span(window)
    shapes = (
        (batch, geometry.in_channels, *size),
        geometry.weight_shape,
        (batch, geometry.out_channels, *window.output),
    )
    ones = (1,) * max(2 - window.rank, 0)  # cuDNN has two or three spatial axes.
    problem = dnn.Problem(
        result,
        tuple((*shape[:2], *ones, *shape[2:]) for shape in shapes),
        (0,) * len(ones) + (window.before if symmetric else (0,) * window.rank),
        ones + window.stride,
        ones + window.dilation,
        geometry.precision,
        geometry.algorithm == "winograd",
    )
    engine = dnn.engine_for(problem, start(), settings())
    if engine is None:
        return None
    workspace = scratch.take((max(engine.workspace_bytes, 1),), UINT8)
    padded = None if symmetric else scratch.take(shapes[X], FLOAT32, channels_last(len(shapes[X])))
    rounded = [
        scratch.take((math.prod(shape),), _BFLOAT16) for shape in shapes if geometry.bfloat16
    ]

    def method(given: Sequence[Buffer], memory: Any) -> list[BoundLaunch]:
        buffers = [given[roles.index(role)] for role in (X, WEIGHT, Y)]
        before: list[BoundLaunch] = []
        after: list[BoundLaunch] = []
        if padded:
            x, buffers[X] = buffers[X], padded(memory)
            own, in_padded = _overlap(window, x, buffers[X])
            if result == X:
                after += [zeroing(x), copying(own, in_padded)]
            else:
                before += [zeroing(buffers[X]), copying(in_padded, own)]
        for role, piece in enumerate(rounded):
            wide, buffers[role] = buffers[role], piece(memory)
            if role == result:
                after.insert(0, launch("from_bfloat16", FLOAT32, wide.size, buffers[role], wide))
            else:
                before.append(launch("to_bfloat16", FLOAT32, wide.size, wide, buffers[role]))
        return [*before, engine.running(buffers, workspace(memory)), *after]

    return method


def _span(window: Window) -> Shape:
    """From the first cell that is read to the last, padding included."""
    axes = zip(window.output, window.stride, window.reach, strict=True)
    return tuple((count - 1) * stride + reach for count, stride, reach in axes)


def _is_symmetric(window: Window) -> bool:
    """Whether the padding in front, put on both sides, gives this window's output."""
    axes = zip(window.input, window.before, _span(window), window.stride, strict=True)
    fits = all(0 <= size + 2 * padding - span < stride for size, padding, span, stride in axes)
    return fits and all(
        0 <= p < reach for p, reach in zip(window.before, window.reach, strict=True)
    )


def _overlap(window: Window, x: Buffer, padded: Buffer) -> tuple[Buffer, Buffer]:
    """The cells that the two share, in each. On ranks, `before` can be negative."""
    own, in_padded = [slice(None)] * 2, [slice(None)] * 2
    for size, before, span in zip(window.input, window.before, padded.shape[2:], strict=True):
        skipped, start = max(-before, 0), max(before, 0)
        count = max(min(size - skipped, span - start), 0)
        own.append(slice(skipped, skipped + count))
        in_padded.append(slice(start, start + count))
    return x[tuple(own)], padded[tuple(in_padded)]
