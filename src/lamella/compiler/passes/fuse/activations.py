"""Rules that fuse the pointwise calls after any norm into it, and those before its gradient."""

from collections.abc import Iterator, Sequence
from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.core.dtypes import BOOL, FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.activated import MOST_OTHERS, ActivatedGradient, ActivatedNorm
from lamella.primitives.expression import Expression, Term
from lamella.primitives.map import expression_of
from lamella.primitives.movement import Reshape
from lamella.primitives.norm import Normalize, NormalizeGradient, NormalizeSums
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.reduce import Broadcast
from lamella.primitives.sample_norm import SampleNormGradient

# Beyond so many calls, what follows a norm is no activation, and is left to a Map.
_MOST_CALLS = 32


class _Around:
    """The pointwise calls around one norm."""

    def __init__(self, edit: Rewriter, norm: Call) -> None:
        self._edit, self._mask, self.z = edit, norm["mask"], norm.outputs[0]

    def downstream(self, phase: str | None = None) -> list[Call]:
        """Those that follow from the normalised value alone, in order.

        Within a `phase`, they may read other arrays of its shape too.
        """
        found: list[Call] = []
        inside = {self.z}

        def follows(call: Call) -> bool:
            if phase is not None:
                return call.origin.phase == phase
            return all(x in inside or x.spec.size == 1 or self.is_mask(x) for x in call.reads)

        while len(found) < _MOST_CALLS:
            readers = {call for value in inside for call in self._edit.readers(value)} - {*found}
            if not (fitting := [call for call in readers if self._fits(call) and follows(call)]):
                break
            found.append(min(fitting, key=self._edit.rank))
            inside.add(found[-1].outputs[0])
        return found

    def upstream(self, value: Value, users: Sequence[Call], but: Sequence[Call]) -> list[Call]:
        """Those that serve only to make a value for `users`, in order."""
        found: list[Call] = []
        wanted = {value}
        while len(found) < _MOST_CALLS:
            makers = {self._edit.producer(x, Pointwise | Broadcast) for x in wanted}
            fitting = [
                call
                for call in makers - {*found, *but}
                if call and self._fits(call) and call.origin.phase == users[0].origin.phase
                if self._edit.read_only_by(call.outputs[0], *users, *found)
            ]
            if not fitting:
                break
            found.insert(0, max(fitting, key=self._edit.rank))
            wanted.update(found[0].reads)
        return found

    def formula(
        self, result: Value, calls: Sequence[Call], real: bool
    ) -> tuple[Expression, list[Value]]:
        """The activation that gives a value by these calls, and its others. `real`: no padding."""
        makers = {call.outputs[0]: call for call in calls}
        terms, others = {self.z: ex.operand(0, FLOAT32)}, list[Value]()

        def term(value: Value) -> Term:
            if value in terms:
                return terms[value]
            if call := makers.get(value):
                own = expression_of(call.op, tuple(x.spec.dtype for x in call.reads))
                assert own is not None
                (terms[value],) = own.on(*map(term, call.reads))
            elif self.is_mask(value):
                terms[value] = ex.constant(True, BOOL) if real else ex.operand(1, BOOL)
            else:
                others.append(value)
                terms[value] = ex.operand(1 + len(others), value.spec.dtype)
            return terms[value]

        output = term(result)
        return Expression.of([output], [FLOAT32, BOOL, *(x.spec.dtype for x in others)]), others

    def is_mask(self, value: Value) -> bool:
        mask = self._mask
        return (
            mask is not None and value.spec == mask.spec and self._root(value) is self._root(mask)
        )

    def _root(self, value: Value) -> Value:
        while view := self._edit.producer(value, Reshape):
            value = view.reads[0]
        return value

    def _fits(self, call: Call) -> bool:
        shape = self.z.spec.shape
        return (
            isinstance(call.op, Pointwise | Broadcast)
            and not call.writes_state
            and call.outputs[0].spec.shape == shape
            and all(x.spec.dtype in (FLOAT32, BOOL) for x in (*call.reads, *call.outputs))
            and all(
                x.spec.shape == shape or x.spec.size == 1 or self.is_mask(x) for x in call.reads
            )
        )


def activate_gradient(edit: Rewriter, gradient: Call, _: Any) -> None:
    """The activation's slope comes from the norm's input, so nothing after that is saved for it."""
    grad, mask = gradient["grad"], gradient["mask"]
    later = [call for call in edit.readers(grad, NormalizeGradient) if call["mask"] is mask]
    if grad.spec.dtype != FLOAT32 or not gradient.reads_only_as(grad, "grad"):
        return
    for norm in _norms_behind(edit, gradient):
        around = _Around(edit, norm)
        again = around.downstream()
        chain = around.upstream(grad, [gradient, *later], but=again)
        known = {around.z, *(call.outputs[0] for call in again)}
        if not any(x in known or around.is_mask(x) for call in chain for x in call.reads):
            continue
        activation, others = around.formula(grad, [*again, *chain], real=True)
        if len(others) > MOST_OTHERS:
            continue
        op: Any = norm.op
        fusion = ActivatedGradient(op, activation)
        operands = norm.named() | gradient.named("statistics")
        operands |= dict(zip(fusion.others, others, strict=True))
        outputs = [grad, *gradient.outputs] if isinstance(op, Normalize) else gradient.outputs
        edit.replace([gradient, *chain], fusion, outputs, **operands)
        for call in again[::-1]:
            if edit.read_only_by(call.outputs[0]):
                edit.remove(call)
        return


def _norms_behind(edit: Rewriter, gradient: Call) -> Iterator[Call]:
    """The forward calls that it may be the gradient of."""
    op: Any = gradient.op
    if isinstance(op, SampleNormGradient):
        shared, found = (
            ("x", "scale", "mask"),
            [edit.producer(gradient["statistics"], type(op.norm))],
        )
    else:
        shared, found = ("x", "statistics", "mask"), [*edit.readers(gradient["x"], Normalize)]
    for norm in filter(None, found):
        same_units = not isinstance(op, NormalizeSums) or op == NormalizeSums(vars(norm.op)["axes"])
        if same_units and norm.named(*shared) == gradient.named(*shared):
            yield norm


def activate_norm(edit: Rewriter, norm: Call, op: Any) -> None:
    """Takes in as many of the calls after it as leave just one result."""
    around = _Around(edit, norm)
    following = around.downstream(norm.origin.phase)
    for count in range(len(following), 0, -1):
        chain = following[:count]
        *inner, y = (call.outputs[0] for call in (norm, *chain))
        if y.spec.dtype != FLOAT32 or not all(edit.read_only_by(x, *chain) for x in inner):
            continue
        activation, others = around.formula(y, chain, real=norm["mask"] is None)
        if len(others) <= MOST_OTHERS and not any(edit.depends_on(x, norm) for x in others):
            fusion = ActivatedNorm(op, activation)
            operands = norm.named() | dict(zip(fusion.others, others, strict=True))
            edit.replace([norm, *chain], fusion, [y, *norm.outputs[1:]], **operands)
            return
