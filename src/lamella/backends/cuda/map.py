"""The adapter for all pointwise ops: a kernel that is printed from the op's expression."""

from collections.abc import Sequence
from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cuda.binding import adapts, launching, offer, real_type
from lamella.backends.cuda.memory import Scratch
from lamella.backends.cuda.printing import map_kernel
from lamella.backends.cuda.reduce import Partials, extremum, rows_and_columns, summing
from lamella.backends.cuda.session import start
from lamella.backends.cuda.structs import walk_of
from lamella.backends.printing import TYPES
from lamella.core.array import Spec
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import BOOL, Buffer
from lamella.core.layout import Layout
from lamella.primitives.expression import Expression
from lamella.primitives.map import Map
from lamella.primitives.pointwise import Pointwise

# A kernel's arguments must fit into 4 KiB, and each operand brings a `Walk` of 144 bytes.
_MOST_OPERANDS, _MOST_CONSTANTS = 16, 128


def mapping(
    expression: Expression, inputs: Sequence[Buffer], outputs: Sequence[Buffer], layout: Layout
) -> BoundLaunch:
    """The inputs broadcast to the outputs, which lie densely in this layout."""
    (source, constants), first = map_kernel(expression), outputs[0]
    walked = [item for x in inputs for item in (x, walk_of(x, first.shape, layout))]
    return launching(start().printed("map", source), first.size, constants, *walked, *outputs)


@adapts(Pointwise)
def _pointwise(request: Request, op: Pointwise) -> Kernel:
    return _map(request, Map(op.expression(tuple(spec.dtype for spec in request.inputs))))


@adapts(Map)
def _map(request: Request, op: Map) -> Kernel:
    """An output that is to be reduced goes to scratch memory first."""
    expression, shape = op.expression, op.whole_shape(*request.inputs)
    dtypes = {*expression.operands, *(step.dtype for step in expression.instructions)}
    require(all(shape) and all(dtype.str[1:] in TYPES for dtype in dtypes))
    require(len(request.inputs) + len(request.outputs) <= _MOST_OPERANDS)
    require(len(map_kernel(expression)[1]) <= _MOST_CONSTANTS)
    layout, scratch = request.shared_layout(Spec(shape, BOOL)), Scratch()
    reduced = {}
    for slot, closing in enumerate(op.closings):
        if closing is not None:
            real, cut = real_type(request.outputs[slot]), rows_and_columns(shape, closing.axes)
            partials = Partials(scratch, real, *cut) if closing.kind == "sum" else None
            reduced[slot] = closing, scratch.take(shape, real, layout), partials

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        whole, launches = list(outputs), []
        for slot, ((kind, axes), piece, partials) in reduced.items():
            whole[slot] = piece(memory)
            if partials:
                launches += summing(partials, memory, whole[slot], axes, outputs[slot])
            else:
                launches.append(extremum(whole[slot], axes, kind == "max", outputs[slot]))
        return [mapping(expression, inputs, whole, layout), *launches]

    alike = [slot for slot, spec in enumerate(request.inputs) if spec == request.outputs[0]]
    return offer(
        request,
        bind,
        dict.fromkeys(range(len(request.inputs))),
        {slot: layout for slot in range(len(request.outputs)) if slot not in reduced},
        scratch=scratch,
        overwrites=() if 0 in reduced else tuple(alike),
    )
