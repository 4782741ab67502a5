"""Adapters for the ops that move elements, which are copies between views.

None of them makes a temporary array, so a graph can capture them.
"""

from collections.abc import Callable
from typing import Any

from lamella.backends.cuda.binding import Bind, adapts, offer, own_layout
from lamella.backends.cuda.memory import copying, zeroing
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import Buffer
from lamella.core.layout import Layout
from lamella.core.op import Copy
from lamella.primitives.guard import Backup
from lamella.primitives.movement import Concat, Roll, Slice, SliceGradient, Transpose
from lamella.primitives.reduce import Broadcast


def _by_cupy(request: Request, bind: Bind, layout: Layout | None = None) -> Kernel:
    as_they_are = dict.fromkeys(range(len(request.inputs)))
    return offer(request, bind, as_they_are, None if layout is None else {0: layout}, name="cupy")


def _copy_of(view: Callable[[Buffer], Buffer]) -> Bind:
    return lambda inputs, outputs, _: [copying(outputs[0], view(inputs[0]))]


@adapts(Copy, Backup, Broadcast)
def _copy(request: Request, op: Any) -> Kernel:
    # As a packing, a broadcast has to give a known layout.
    layout = request.shared_layout(request.outputs[0]) if isinstance(op, Copy) else None
    return _by_cupy(request, _copy_of(lambda x: x), layout)


@adapts(Transpose)
def _transpose(request: Request, op: Transpose) -> Kernel:
    return _by_cupy(request, _copy_of(lambda x: x.transpose(op.axes)))


@adapts(Slice)
def _slice(request: Request, op: Slice) -> Kernel:
    return _by_cupy(request, _copy_of(lambda x: x[op.key]), own_layout(request))


@adapts(Concat)
def _concat(request: Request, op: Concat) -> Kernel:
    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        pieces = zip(op.pieces(inputs), inputs, strict=True)
        return [copying(outputs[0][piece.key], part) for piece, part in pieces]

    return _by_cupy(request, bind, own_layout(request))


@adapts(Roll)
def _roll(request: Request, op: Roll) -> Kernel:
    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        pieces = op.pieces(inputs[0].shape)
        return [copying(outputs[0][new.key], inputs[0][old.key]) for old, new in pieces]

    return _by_cupy(request, bind, own_layout(request))


@adapts(SliceGradient)
def _slice_gradient(request: Request, op: SliceGradient) -> Kernel:
    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        pieces = zip(op.pieces, inputs, strict=True)
        copies = [copying(outputs[0][piece.key], grad) for piece, grad in pieces]
        return [zeroing(outputs[0]), *copies] if op.has_gaps else copies

    return _by_cupy(request, bind)
