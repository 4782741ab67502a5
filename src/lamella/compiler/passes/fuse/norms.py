"""Rules that fuse onto a norm and its gradients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.passes.rows.moves import axis_after
from lamella.compiler.program import Call, Value
from lamella.core.op import Op
from lamella.primitives import fused
from lamella.primitives.activated import FinishedGradient
from lamella.primitives.fused import CHANNELS, NORM, NORM_GRADIENT
from lamella.primitives.movement import Concat, Reshape, Transpose
from lamella.primitives.norm import Moments, NormalizeGradient, NormalizeSums
from lamella.primitives.reduce import Sum
from lamella.primitives.sample_norm import GroupNorm, SampleNorm


def measure_parts(edit: Rewriter, moments: Call, op: Any) -> None:
    """Where joined arrays are normalised again and again, as in a DenseNet, each is read once."""
    concat = edit.producer(moments["x"], Concat)
    if concat is None or concat.op != Concat(1) or op.axes != CHANNELS or moments["mask"]:
        return
    makers = {part: call for part in concat.reads if (call := edit.producer(part, Op))}
    shared = any(len(edit.readers(part, Moments | Concat)) > 1 for part in concat.reads)
    if not shared or any(part.storage or part not in makers for part in concat.reads):
        return
    parts: list[Value] = []
    for part in concat.reads:
        known = [c for c in edit.readers(part, Moments) if c.op == op and c["mask"] is None]
        if not known:
            known.append(Call.new(op, [part, None], moments.origin))
            edit.insert_before(makers[part], known[0])
        parts += known[0].outputs
    edit.replace_by(moments, [Call(Concat(2), parts, moments.outputs, moments.origin)])


def finish_normalize(edit: Rewriter, norm: Call, op: Any) -> None:
    chain, addend, relu = edit.epilogue(norm)
    if len(chain) > 1 and norm["mask"] is None:
        fusion = fused.FusedNormalize(op.axes, relu)
        edit.replace(chain, fusion, chain[-1].outputs, **norm.named(*NORM), addend=addend)


def gate_norm_gradients(edit: Rewriter, gate: Call, _: Any) -> None:
    """A ReLU's gradient joins those of its norm, and if it can, stops reading its output."""
    gated = gate.outputs[0]
    sums: Any = _unmasked_reader(edit, gated, NormalizeSums)
    if sums is None:
        return
    source = sums.named("x", "statistics")
    gradient = _unmasked_reader(edit, gated, NormalizeGradient)
    norm = edit.producer(gate["activation"], fused.FusedNormalize)
    if (
        norm is None
        or norm.named(*source) != source
        or norm["addend"] is not None
        or not edit.read_only_by(gated, sums, gradient)
    ):
        op = fused.GatedSums(sums.op.axes, keep=True)
        edit.replace([sums, gate], op, [gated, *sums.outputs], **gate.named(), **source)
        return
    op = fused.GatedSums(sums.op.axes, keep=False)
    edit.replace([sums, gate], op, sums.outputs, grad=gate["grad"], **norm.named(*NORM))
    if gradient is not None:
        fusion = fused.GatedNormalizeGradient(sums.op.axes)
        operands = gate.named("grad") | gradient.named(*NORM_GRADIENT) | norm.named("shift")
        edit.replace([gradient], fusion, gradient.outputs, **operands)


def _unmasked_reader(edit: Rewriter, grad: Value, kind: Any) -> Call | None:
    calls = edit.readers(grad, kind)
    return next((call for call in calls if call["grad"] is grad and call["mask"] is None), None)


def add_after_relu(edit: Rewriter, norm: Call, op: Any) -> None:
    chain, addend, _ = edit.epilogue(norm)
    if norm["addend"] is None and addend is not None:
        fusion, add = replace(op, add_last=True), chain[1]
        edit.replace([norm, add], fusion, add.outputs, **norm.named(*NORM), addend=addend)


def sum_while_writing(edit: Rewriter, gradient: Call, op: Any) -> None:
    result, operands = gradient.outputs[0], gradient.named()
    total = Sum(tuple(axis for axis in range(len(result.spec.shape)) if axis not in op.axes))
    for call in edit.readers(result, Sum):
        if call.op == total:
            fusion = fused.SummedGradient(op, total)
            edit.replace([gradient, call], fusion, [result, *call.outputs], **operands)
            return


def finish_gradient(edit: Rewriter, gradient: Call, op: Any) -> None:
    """A group or layer norm's takes in that of a skip connection, and gives that of a bias."""
    if not isinstance(op.norm, SampleNorm) or gradient.named().get("mask") is not None:
        return
    chain, addend, _ = edit.epilogue(gradient)
    if addend is None or not edit.is_ready_for(addend, gradient):
        chain, addend = [gradient], None
    chain = chain[:2]
    dx, (channels, *more) = chain[-1].outputs[0], op.norm.weight_axes()
    totals = [] if more else list(_channel_totals(edit, dx, channels))
    axes = tuple(axis for axis in range(len(dx.spec.shape)) if axis != channels)
    total, by_sample = Sum(axes), isinstance(op.norm, GroupNorm)
    if by_sample:  # What is added to each sample, as a time embedding is, gets its gradient too.
        total = Sum(axes[1:])
        totals += [c for c in edit.readers(dx, Sum) if c.op == total and c not in totals]
    totals = [call for call in totals if not call.writes_state]
    if addend is None and not totals:
        return
    sums = [Value(spec) for spec in total.infer(dx.spec)] if totals else []
    fusion, outputs = FinishedGradient(op, total if totals else None), [dx, *gradient.outputs[1:]]
    edit.replace(chain, fusion, outputs + sums, **gradient.named(), addend=addend)
    for call in totals:
        spec, calls = call.outputs[0].spec, []
        if spec.size < sums[0].spec.size:
            calls.append(Call.new(Sum((0,)), sums, call.origin))
        own = calls[0].outputs if calls else sums
        edit.replace_by(call, [*calls, Call(Reshape(spec.shape), own, call.outputs, call.origin)])


def _channel_totals(edit: Rewriter, value: Value, axis: int) -> Iterator[Call]:
    """The sums over all other axes, also of views."""
    for call in edit.readers(value, Sum | Reshape | Transpose):
        if (after := axis_after(call, axis)) is None:
            continue
        if not isinstance(call.op, Sum):
            yield from _channel_totals(edit, call.outputs[0], after)
        elif call.outputs[0].spec.size == value.spec.shape[axis]:
            yield call
