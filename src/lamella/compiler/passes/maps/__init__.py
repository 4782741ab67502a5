"""The pass that gathers pointwise ops, with their broadcasts and closing reductions, into Maps."""

from collections.abc import Sequence
from dataclasses import replace

from lamella.compiler.passes.maps.grouping import Grouping
from lamella.compiler.passes.maps.members import Member, Operand, find_members, long_axes, padded
from lamella.compiler.passes.order import prune
from lamella.compiler.program import Call, Program, Value
from lamella.core.dtypes import Shape
from lamella.primitives import expression as ex
from lamella.primitives.map import Map, Reduction
from lamella.primitives.movement import Reshape


def gather_maps(program: Program, *, aliased: bool = False) -> Program:
    """Takes a scheduled program, and gives one that `schedule` must put in order again.

    `aliased` says that outside arrays may share memory.
    """
    found = find_members(program, aliased=aliased)
    if not found:
        return program
    # In this program a member reads its operands, and not the views and broadcasts of them.
    direct = {
        call: replace(call, inputs=[value for value, _ in member.operands])
        for call, member in found.items()
    }
    members = {direct[call]: member for call, member in found.items()}
    bare = prune(replace(program, calls=[direct.get(call, call) for call in program.calls]))
    grouping = Grouping(bare, members)
    order = {call: at for at, call in enumerate(bare.calls)}
    # The views that were passed by come back if a call that stays as it is reads them.
    calls = [call for call in program.calls if direct.get(call, call) not in order]
    for group in grouping.groups():
        own = [
            members[call] for call in sorted(group.calls, key=order.__getitem__) if call in members
        ]
        if len(own) > 1 or (own and own[0].broadcasts):
            calls += _joined(own, group.outputs)
        else:
            calls.append(own[0].call if own else group.calls[0])
    return prune(replace(program, calls=calls))


def _joined(members: Sequence[Member], outputs: Sequence[Value]) -> list[Call]:
    """One Map, between the reshapes that give all of its operands the same axes of extent 1."""
    shape, origin = members[0].shape, members[0].call.origin
    axes = long_axes(shape)
    slots: dict[Operand, ex.Term] = {}
    terms: dict[Value, ex.Term] = {}
    closings: dict[Value, Reduction | None] = {}
    for member in members:
        given = [
            terms[x.value]
            if x.value in terms
            else slots.setdefault(x, ex.operand(len(slots), x.value.spec.dtype))
            for x in member.operands
        ]
        terms.update(zip(member.call.outputs, member.expression.on(*given), strict=True))
        for value, closing in zip(member.call.outputs, member.closings, strict=True):
            closings[value] = closing and closing._replace(
                axes=tuple(axes[n] for n in closing.axes)
            )
    # The first output may take over an input's memory.
    outputs = sorted(outputs, key=lambda y: (bool(closings[y] or y.storage), -y.spec.nbytes))
    expression = ex.Expression.of([terms[y] for y in outputs], [x.value.spec.dtype for x in slots])
    reductions = tuple(closings[y] for y in outputs)
    op = Map(expression, reductions if any(reductions) else (), shape)

    before, inputs, after = [], [], []
    for value, extents in slots:
        wanted = _spread(extents, shape)
        if len(value.spec.shape) > len(shape) or padded(value.spec.shape, len(shape)) != wanted:
            before.append(Call.new(Reshape(wanted), [value], origin))
            value = before[-1].outputs[0]
        inputs.append(value)
    made = []
    for value, spec in zip(outputs, op.infer(*(value.spec for value in inputs)), strict=True):
        made.append(value if spec == value.spec else Value(spec))
        if made[-1] is not value:
            after.append(Call(Reshape(value.spec.shape), made[-1:], [value], origin))
    calls = dict.fromkeys(call for member in members for call in (*member.broadcasts, member.call))
    parts = tuple(part for call in calls for part in call.replaces or (call,))
    return [*before, Call(op, inputs, made, origin, parts), *after]


def _spread(extents: Shape, shape: Shape) -> Shape:
    """Extents on the long axes of a shape, and 1 on the others."""
    given = iter(extents)
    return tuple(1 if extent == 1 else next(given) for extent in shape)
