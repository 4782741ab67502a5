"""A call as a part of a Map: on the axes that are longer than 1, and without broadcasts."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lamella.backends.cpu.expressions import has_kernel
from lamella.compiler.program import Call, Program, Value
from lamella.compiler.views import VIEWS
from lamella.core.devices import CUDA
from lamella.core.dtypes import Shape
from lamella.primitives.expression import Expression
from lamella.primitives.map import Map, Reduction, as_map
from lamella.primitives.movement import Reshape
from lamella.primitives.reduce import Broadcast


class Operand(NamedTuple):
    value: Value
    #: For each long axis of the whole shape, its extent, or 1 if the value is repeated along it.
    extents: Shape


@dataclass(eq=False)
class Member:
    call: Call
    expression: Expression
    shape: Shape
    operands: list[Operand]
    #: For each output. Their axes count only the long ones.
    closings: list[Reduction | None]
    #: The broadcasts that it does itself.
    broadcasts: list[Call]
    #: Only members of one kind can share a Map.
    kind: Hashable


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent != 1]


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def uses_gpu(program: Program) -> bool:
    return any(call.origin.device == CUDA for call in program.calls)


def bases(program: Program) -> dict[Value, Value]:
    """For each view, the value in whose memory it may lie."""
    found: dict[Value, Value] = {}
    for call in program.calls:
        if isinstance(call.op, VIEWS):
            found[call.outputs[0]] = found.get(call.reads[0], call.reads[0])
    return found


def find_members(program: Program, *, aliased: bool) -> dict[Call, Member]:
    """With `aliased`, any write may change any outside array, so that no Map reaches across one."""
    producers, base = program.producers(), bases(program)
    written = {value.storage for value in producers} - {None}
    # A view of state that is written holds its value only for a while, so nothing looks into it.
    sources = {
        value: call
        for value, call in producers.items()
        if isinstance(call.op, Reshape | Broadcast) and value.storage is None
        if (home := base.get(call.reads[0], call.reads[0]).storage) is None
        or not (home in written or aliased)
    }
    by_device = uses_gpu(program)
    varying = {*program.inputs, *(value for value, _ in program.feeds)}
    members, writes = {}, 0
    for call in program.calls:
        # What depends on unchanged weights alone runs once, and must not be tied to the rest.
        varies = call.writes_state or any(v in varying or v.storage in written for v in call.reads)
        if varies := varies or not call.reads:  # Then it follows from free sizes.
            varying.update(call.outputs)
        op = as_map(call.op, [value.spec for value in call.reads])
        if call.writes_state and (aliased or op is None or any(op.closings)):
            writes += aliased
        elif op is not None:
            place = (call.origin.device if by_device else None, varies, writes)
            if member := _member(call, op, sources, place):
                members[call] = member
    return members


def _member(call: Call, op: Map, sources: Mapping[Value, Call], place: Hashable) -> Member | None:
    shape = op.whole_shape(*(value.spec for value in call.reads))
    if 0 in shape or (call.writes_state and any(y.spec.shape != shape for y in call.outputs)):
        return None
    axes = long_axes(shape)
    closings = []
    for closing in op.closings:
        reduced = closing and tuple(n for n, axis in enumerate(axes) if axis in closing.axes)
        closings.append(Reduction(closing.kind, reduced) if closing and reduced else None)
    broadcasts: list[Call] = []
    operands = []
    for value in call.reads:
        own = padded(value.spec.shape, len(shape))
        operand = Operand(value, tuple(own[axis] for axis in axes))
        operands.append(_traced_back(operand, sources, broadcasts))
    # One op without a kernel would take a whole Map to NumPy.
    kind = (squeezed(shape), has_kernel(op), place)
    return Member(call, op.expression, shape, operands, closings, broadcasts, kind)


def _traced_back(operand: Operand, sources: Mapping[Value, Call], passed: list[Call]) -> Operand:
    """Through broadcasts, which it adds to `passed`, and reshapes that move only axes of 1."""
    value, extents = operand
    while call := sources.get(value):
        before, after = call.reads[0].spec.shape, value.spec.shape
        if isinstance(call.op, Broadcast):
            own = iter([padded(before, len(after))[axis] for axis in long_axes(after)])
            extents = tuple(1 if extent == 1 else next(own) for extent in extents)
            passed.append(call)
        elif squeezed(before) != squeezed(after):
            break
        value = call.reads[0]
    return Operand(value, extents)
