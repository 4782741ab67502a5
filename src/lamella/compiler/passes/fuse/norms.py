"""Rules that fuse onto a batch norm and its gradients."""

from typing import Any

from lamella.compiler.passes.fuse.chains import tail
from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.primitives import fused
from lamella.primitives.norm import NormalizeGradient, NormalizeSums
from lamella.primitives.reduce import Sum


def finish_normalize(edit: Rewriter, norm: Call, op: Any) -> None:
    chain, addend, relu = tail(edit, norm)
    if len(chain) > 1 and norm.inputs[4] is None:
        inputs = [*norm.inputs[:4], addend]
        edit.replace(chain, fused.FusedNormalize(op.axes, relu), inputs, chain[-1].outputs)


def gate_norm_gradients(edit: Rewriter, gate: Call, _: Any) -> None:
    """A ReLU's gradient joins those of its norm, and if it can, stops reading its output."""
    (delta, activation), gated = gate.inputs, gate.outputs[0]
    sums: Any = _reader_of_delta(edit, gated, NormalizeSums)
    if sums is None:
        return
    x, statistics = sums.inputs[1:3]
    gradient = _reader_of_delta(edit, gated, NormalizeGradient)
    norm = edit.producer(activation, fused.FusedNormalize)
    if not (
        norm is not None
        and (*norm.inputs[:2], norm.inputs[4]) == (x, statistics, None)
        and edit.read_only_by(gated, sums, gradient)
    ):
        inputs = [delta, x, statistics, None, None, activation]
        op = fused.GatedSums(sums.op.axes, keep=True)
        edit.replace([sums, gate], op, inputs, [gated, *sums.outputs])
        return
    scale, shift = norm.inputs[2:4]
    inputs = [delta, x, statistics, scale, shift, None]
    edit.replace([sums, gate], fused.GatedSums(sums.op.axes, keep=False), inputs, sums.outputs)
    if gradient is not None:
        inputs = [delta, *gradient.inputs[1:6], shift]
        edit.replace(
            [gradient], fused.GatedNormalizeGradient(sums.op.axes), inputs, gradient.outputs
        )


def _reader_of_delta(edit: Rewriter, delta: Value, kind: Any) -> Call | None:
    """An unmasked call that takes this as its delta."""
    calls = edit.readers(delta, kind)
    return next((c for c in calls if c.inputs[0] is delta and c.inputs[-1] is None), None)


def add_after_relu(edit: Rewriter, norm: Call, op: Any) -> None:
    chain, addend, _ = tail(edit, norm)
    if norm.inputs[4] is None and addend is not None:
        fusion = fused.FusedNormalize(op.axes, op.relu, add_last=True)
        edit.replace(chain[:2], fusion, [*norm.inputs[:4], addend], chain[1].outputs)


def sum_while_writing(edit: Rewriter, gradient: Call, op: Any) -> None:
    result = gradient.outputs[0]
    total = Sum(tuple(axis for axis in range(len(result.spec.shape)) if axis not in op.axes))
    masked = isinstance(op, NormalizeGradient) and gradient.inputs[-1] is not None
    for call in edit.readers(result, Sum):
        if call.op == total and not masked:
            fusion = fused.SummedGradient(op, total)
            edit.replace([gradient, call], fusion, gradient.inputs, [result, *call.outputs])
            return
