"""Rules that fuse onto a batch norm and its gradients."""

from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.primitives import fused
from lamella.primitives.fused import NORM, NORM_GRADIENT
from lamella.primitives.norm import NormalizeGradient, NormalizeSums
from lamella.primitives.reduce import Sum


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
        fusion, add = fused.FusedNormalize(op.axes, op.relu, add_last=True), chain[1]
        edit.replace([norm, add], fusion, add.outputs, **norm.named(*NORM), addend=addend)


def sum_while_writing(edit: Rewriter, gradient: Call, op: Any) -> None:
    result, operands = gradient.outputs[0], gradient.named()
    total = Sum(tuple(axis for axis in range(len(result.spec.shape)) if axis not in op.axes))
    for call in edit.readers(result, Sum):
        if call.op == total:
            fusion = fused.SummedGradient(op, total)
            edit.replace([gradient, call], fusion, [result, *call.outputs], **operands)
            return
