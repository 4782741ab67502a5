"""Rules that fuse the pointwise calls after any norm into it, and those before its gradient."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lamella.backends.cpu.norm import other_strides
from lamella.compiler.passes.fuse.bends import bend_after
from lamella.compiler.passes.maps.members import padded
from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.core.dtypes import BOOL, FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.activated import MOST_OTHERS, ActivatedGradient, ActivatedNorm, weight_axes
from lamella.primitives.expression import Expression, Term
from lamella.primitives.map import expression_of
from lamella.primitives.movement import Reshape
from lamella.primitives.norm import Normalize, NormalizeGradient, NormalizeSums
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.rectified import RectifiedNorm
from lamella.primitives.reduce import Broadcast, Sum
from lamella.primitives.sample_norm import GroupNorm, SampleNormGradient

# Beyond so many calls, what follows a norm is no activation, and is left to a Map.
_MOST_CALLS = 32


class _Around:
    """The pointwise calls around one norm."""

    def __init__(self, edit: Rewriter, norm: Call) -> None:
        self._edit, self._mask, self.z = edit, norm["mask"], norm.outputs[0]
        self.axes = weight_axes(norm.op)  # type: ignore[arg-type]

    def downstream(self, phase: str | None = None) -> list[Call]:
        """Those that follow from the normalised value and from weights alone, in order.

        Within a `phase`, they may read other arrays of its shape too.
        """
        found: list[Call] = []
        inside = {self.z}

        def follows(call: Call) -> bool:
            if phase is not None:
                return call.origin.phase == phase
            return all(x in inside or self._is_small(x) or self.is_mask(x) for x in call.reads)

        while len(found) < _MOST_CALLS:
            readers = {call for value in inside for call in self._edit.readers(value)} - {*found}
            if not (fitting := [call for call in readers if self._fits(call) and follows(call)]):
                break
            found.append(min(fitting, key=self._edit.rank))
            inside.add(found[-1].outputs[0])
        return found

    def upstream(
        self, values: Sequence[Value], users: Sequence[Call], but: Sequence[Call]
    ) -> list[Call]:
        """Those that serve only to make some values for `users`, in order."""
        found: list[Call] = []
        wanted = set(values)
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
        self, results: Sequence[Value], calls: Sequence[Call], real: bool
    ) -> tuple[Expression, list[Value]]:
        """The activation that gives values by these calls, and its others. `real`: no padding."""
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

        outputs = list(map(term, results))
        return Expression.of(outputs, [FLOAT32, BOOL, *(x.spec.dtype for x in others)]), others

    def is_mask(self, value: Value) -> bool:
        mask = self._mask
        return (
            mask is not None and value.spec == mask.spec and self._root(value) is self._root(mask)
        )

    def _root(self, value: Value) -> Value:
        while view := self._edit.producer(value, Reshape):
            value = view.reads[0]
        return value

    def side_sum(self, known: Iterable[Value], phase: str) -> Call | None:
        """A sum over all rows of what follows from these values: the gradient of a weight."""
        values = list(known)
        for value in values:  # It grows.
            for call in self._edit.readers(value, Pointwise | Sum):
                if call.origin.phase != phase or call.writes_state:
                    continue
                if isinstance(call.op, Sum):
                    if value.spec == self.z.spec and self._is_small(call.outputs[0]):
                        return call
                elif len(values) < _MOST_CALLS and self._fits(call):
                    values += call.outputs
        return None

    def _is_small(self, value: Value) -> bool:
        """Whether it is the same for all rows."""
        own = padded(value.spec.shape, len(self.z.spec.shape))
        return all(extent == 1 or axis in self.axes for axis, extent in enumerate(own))

    def _fits(self, call: Call) -> bool:
        shape = self.z.spec.shape
        return (
            isinstance(call.op, Pointwise | Broadcast)
            and not call.writes_state
            and call.outputs[0].spec.shape == shape
            and all(x.spec.dtype in (FLOAT32, BOOL) for x in (*call.reads, *call.outputs))
            and all(
                other_strides(shape, self.axes, x.spec.shape) or self.is_mask(x) for x in call.reads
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
        known = [around.z, *(call.outputs[0] for call in again)]
        side = around.side_sum(known, gradient.origin.phase)
        for sides in [[side], []] if side else [[]]:
            results = [grad, *(call.reads[0] for call in sides)]
            chain = around.upstream(results, [gradient, *later, *sides], but=again)
            if not any(x in known or around.is_mask(x) for call in chain for x in call.reads):
                continue
            activation, others = around.formula(results, [*again, *chain], real=True)
            if len(others) > MOST_OTHERS or (
                sides and not _can_sum(edit, gradient, sides[0], others, results)
            ):
                continue
            op: Any = norm.op
            fusion = ActivatedGradient(op, activation)
            operands = norm.named() | gradient.named("statistics")
            operands |= dict(zip(fusion.others, others, strict=True))
            outputs = [grad, *gradient.outputs] if isinstance(op, Normalize) else gradient.outputs
            sums = [Value(norm["scale"].spec) for _ in sides]
            edit.replace([gradient, *chain], fusion, [*outputs, *sums], **operands)
            for call, value in zip(sides, sums, strict=True):
                shape = call.reads[0].spec.shape
                kept = tuple(n if axis in around.axes else 1 for axis, n in enumerate(shape))
                spread = Call.new(Reshape(kept), [value], call.origin)
                edit.replace_by(
                    call, [spread, Call(call.op, spread.outputs, call.outputs, call.origin)]
                )
            for call in again[::-1]:
                if edit.read_only_by(call.outputs[0]):
                    edit.remove(call)
            return


def _can_sum(
    edit: Rewriter, gradient: Call, side: Call, others: list[Value], results: list[Value]
) -> bool:
    """The kernel must compute the terms itself, from what does not wait for it, and all of them."""
    return (
        gradient["mask"] is None
        and results[0] is not results[1]
        and not any(x in results for x in others)
        and not any(edit.depends_on(x, call) for x in others for call in (gradient, side))
    )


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
        found = count == 1 and isinstance(op, GroupNorm) and bend_after(norm, chain[0])
        if found and not (found[1] and edit.depends_on(found[1], norm)):
            operands = norm.named("x", "scale", "shift") | {"slope": found[1]}
            rectified = RectifiedNorm(op, found[0])
            edit.replace([norm, *chain], rectified, [y, *norm.outputs[1:]], **operands)
            return
        activation, others = around.formula([y], chain, real=norm["mask"] is None)
        if len(others) <= MOST_OTHERS and not any(edit.depends_on(x, norm) for x in others):
            fusion = ActivatedNorm(op, activation)
            operands = norm.named() | dict(zip(fusion.others, others, strict=True))
            edit.replace([norm, *chain], fusion, [y, *norm.outputs[1:]], **operands)
            return
