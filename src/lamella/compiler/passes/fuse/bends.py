"""Rules for a norm with a ReLU or one of its kin, whose gradient needs only the norm's input."""

from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.core.dtypes import FLOAT32
from lamella.primitives import fused
from lamella.primitives.activation import PReLU
from lamella.primitives.fused import NORM, NORM_GRADIENT
from lamella.primitives.movement import Reshape
from lamella.primitives.norm import NormalizeGradient, NormalizeSums
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.rectified import Bend, RectifiedGradient
from lamella.primitives.reduce import Sum, reduced_shape
from lamella.primitives.sample_norm import SampleNormGradient


def bend_after(norm: Call, call: Call) -> tuple[Bend, Value | None] | None:
    """What a call applies to a norm's result, and its slopes if they are an operand."""
    z, (x, *slopes) = norm.outputs[0], call.reads
    plain = norm["mask"] is None and not call.writes_state and call.outputs[0].spec == z.spec
    if not plain or x is not z or z.spec.dtype != FLOAT32:
        return None
    if not isinstance(call.op, PReLU):
        return (bend, None) if (bend := Bend.of(call.op)) is not None else None
    (shape, dtype), count = slopes[0].spec, slopes[0].spec.size
    by_channel = count == z.spec.shape[1] and shape[1 - len(z.spec.shape) :][:1] == (count,)
    by_channel = by_channel and len(shape) >= len(z.spec.shape) - 1
    return (Bend(), slopes[0]) if dtype == FLOAT32 and (count == 1 or by_channel) else None


def _gradients(edit: Rewriter, activation: Call, slot: int) -> list[Call]:
    """The calls that pass a gradient back through it."""
    op: Any = activation.op
    saved = activation.reads[0] if isinstance(op, PReLU) else activation.outputs[0]
    rest = [saved, *activation.reads[1:]] if slot == 0 else [saved]
    return [
        call
        for call in edit.readers(saved)
        if call.op == op.gradient_op(slot) and call.reads[1:] == rest and not call.writes_state
        if call.reads[0].spec == saved.spec
    ]


def bend_batch_norm(edit: Rewriter, norm: Call, op: Any) -> None:
    """Gives the calls that a plain ReLU would, for the rules of convolutions to go on from."""
    activation = edit.sole_reader(norm.outputs[0], Pointwise)
    found = bend_after(norm, activation) if activation else None
    if activation is None or found is None or found[1] is not None:
        return
    bend, source = found[0], norm.named("x", "statistics", "mask")
    gates = []
    for gate in _gradients(edit, activation, 0):
        passed = gate.outputs[0]
        sums, gradient = edit.reader(passed, NormalizeSums), edit.reader(passed, NormalizeGradient)
        own = list(filter(None, (sums, gradient)))
        ours = all(c.named(*source) == source and c.reads_only_as(passed, "grad") for c in own)
        if sums is None or not ours or not edit.read_only_by(passed, *own):
            return
        gates.append((gate, sums, gradient))
    for gate, sums, gradient in gates:
        grad, fusion = gate.reads[0], fused.GatedSums(op.axes, keep=False, bend=bend)
        edit.replace([sums, gate], fusion, sums.outputs, grad=grad, **norm.named(*NORM))
        if gradient is not None:
            operands = gradient.named(*NORM_GRADIENT) | norm.named("shift") | {"grad": grad}
            gated = fused.GatedNormalizeGradient(op.axes, bend)
            edit.replace([gradient], gated, gradient.outputs, **operands)
    forward = fused.FusedNormalize(op.axes, relu=True, bend=bend)
    edit.replace([norm, activation], forward, activation.outputs, **norm.named(*NORM))


def bend_group_gradient(edit: Rewriter, norm: Call, op: Any) -> None:
    for activation in edit.readers(norm.outputs[0], Pointwise):
        found = bend_after(norm, activation)
        for gate in _gradients(edit, activation, 0) if found else ():
            gradient = edit.sole_reader(gate.outputs[0], SampleNormGradient)
            if found is None or gradient is None or gradient.op != SampleNormGradient(op):
                continue
            grad, (bend, slope) = gate.reads[0], found
            operands = norm.named("x", "scale") | gradient.named("statistics")
            if gradient.named(*operands) != operands or gradient["mask"] is not None:
                continue
            sums = [] if slope is None else [Value(norm["scale"].spec)]
            operands |= {"grad": grad, "shift": norm["shift"], "slope": slope}
            fusion, outputs = RectifiedGradient(op, bend), [*gradient.outputs, *sums]
            edit.replace([gradient, gate], fusion, outputs, **operands)
            for terms in _gradients(edit, activation, 1) if sums else ():
                if terms.reads[0] is grad:
                    _take_slope_sums(edit, terms, sums[0])


def _take_slope_sums(edit: Rewriter, terms: Call, sums: Value) -> None:
    shape, total = terms.outputs[0].spec.shape, edit.sole_reader(terms.outputs[0], Sum)
    kept = reduced_shape(shape, (0, *range(2, len(shape))))
    if total is None or total.outputs[0].spec.shape not in (kept, (1,) * len(shape)):
        return
    spread = Call.new(Reshape(kept), [sums], total.origin)
    edit.replace_by(total, [spread, Call(total.op, spread.outputs, total.outputs, total.origin)])
    edit.remove(terms)
