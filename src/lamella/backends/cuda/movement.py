"""Ops that CuPy runs: ufuncs from their NumPy definitions, and copies between views.

None of them makes a temporary array, so a graph can capture them.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.backends.cuda.binding import adapts, offer, own_layout, require
from lamella.backends.cuda.memory import copying, in_memory_order
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import Buffer
from lamella.core.layout import layout_of
from lamella.core.op import Copy
from lamella.primitives import elementwise as each
from lamella.primitives.guard import Backup
from lamella.primitives.movement import Concat, Index, IndexGradient, Narrow, Transpose
from lamella.primitives.reduce import Broadcast


def _as_they_are(request: Request) -> dict[int, None]:
    return dict.fromkeys(range(len(request.inputs)))


@adapts(
    *(each.Add, each.Subtract, each.Multiply, each.Divide, each.Power, each.Maximum, each.Minimum),
    *(each.Negative, each.Sign, each.Absolute, each.Exp, each.Log, each.Sqrt, each.Sin, each.Cos),
    each.Compare,
)
def _ufunc(request: Request, op: Any) -> Kernel:
    # Power's own definition looks at the exponent, which would wait for the GPU.
    compute = partial(each.Elementwise.compute, op) if isinstance(op, each.Power) else op.compute

    def bind(inputs: Sequence[Buffer], outputs: Sequence[Buffer], _: Any) -> list[BoundLaunch]:
        result, *operands = in_memory_order(outputs[0], inputs)
        return [partial(compute, [result], *operands)]

    layouts = {0: request.shared_layout(request.outputs[0])}
    slots = tuple(range(len(request.inputs)))
    return offer(request, bind, _as_they_are(request), layouts, overwrites=slots, name="cupy")


@adapts(Copy, Backup, Broadcast)
def _copy(request: Request, op: Any) -> Kernel:
    def bind(inputs: Sequence[Buffer], outputs: Sequence[Buffer], _: Any) -> list[BoundLaunch]:
        return [copying(outputs[0], inputs[0])]

    # As a packing, a broadcast has to give a known layout.
    layouts = {0: request.shared_layout(request.outputs[0])} if isinstance(op, Copy) else None
    return offer(request, bind, _as_they_are(request), layouts, name="cupy")


@adapts(Transpose)
def _transpose(request: Request, op: Transpose) -> Kernel:
    def bind(inputs: Sequence[Buffer], outputs: Sequence[Buffer], _: Any) -> list[BoundLaunch]:
        return [copying(outputs[0], inputs[0].transpose(op.axes))]

    return offer(request, bind, _as_they_are(request), name="cupy")


def _part(buffer: Buffer, axis: int, start: int, stop: int) -> Buffer:
    return buffer[(slice(None),) * axis + (slice(start, stop),)]


@adapts(Narrow)
def _narrow(request: Request, op: Narrow) -> Kernel:
    def bind(inputs: Sequence[Buffer], outputs: Sequence[Buffer], _: Any) -> list[BoundLaunch]:
        return [copying(outputs[0], _part(inputs[0], op.axis, op.start, op.stop))]

    return offer(request, bind, _as_they_are(request), {0: own_layout(request)}, name="cupy")


@adapts(Concat)
def _concat(request: Request, op: Concat) -> Kernel:
    def bind(inputs: Sequence[Buffer], outputs: Sequence[Buffer], _: Any) -> list[BoundLaunch]:
        edges = itertools.accumulate((part.shape[op.axis] for part in inputs), initial=0)
        return [
            copying(_part(outputs[0], op.axis, *span), part)
            for span, part in zip(itertools.pairwise(edges), inputs, strict=True)
        ]

    return offer(request, bind, _as_they_are(request), {0: own_layout(request)}, name="cupy")


@adapts(Index, IndexGradient)
def _index(request: Request, op: Index | IndexGradient) -> Kernel:
    require(not any(isinstance(part, np.ndarray | bool) for part in op.key))  # Those give no view.

    def bind(inputs: Sequence[Buffer], outputs: Sequence[Buffer], _: Any) -> list[BoundLaunch]:
        if isinstance(op, Index):
            return [copying(outputs[0], inputs[0][op.key])]
        return [zeroing(outputs[0]), copying(outputs[0][op.key], inputs[0])]

    return offer(request, bind, _as_they_are(request), name="cupy")


def zeroing(buffer: Buffer) -> BoundLaunch:
    """For a buffer without gaps. In memory order, CuPy makes it a memset."""
    layout = layout_of(buffer)
    assert layout is not None
    return partial(buffer.transpose(layout).fill, 0)
