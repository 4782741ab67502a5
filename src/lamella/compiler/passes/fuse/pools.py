"""Rules that fuse onto a max pool and its gradient."""

from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.primitives import fused
from lamella.primitives.fused import CHANNELS, NORM, NORM_GRADIENT
from lamella.primitives.pool import MaxPool, MaxPoolGradient


def gate_before_spreading(edit: Rewriter, gate: Call, op: Any) -> None:
    """Only a window's maximum has a gradient, so the ReLU before a max pool can gate that alone."""
    spread = edit.producer(gate["grad"], MaxPoolGradient)
    pool = spread and edit.producer(spread["winners"], MaxPool)
    if not spread or not pool or pool["x"] is not gate["activation"]:
        return
    if edit.read_only_by(spread.outputs[0], gate):
        maxima, winners = pool.outputs
        gated = Value(maxima.spec)
        edit.replace([gate], op, [gated], grad=spread["grad"], activation=maxima)
        edit.replace([spread], spread.op, gate.outputs, grad=gated, winners=winners)


def pool_normalized(edit: Rewriter, pool: Call, op: Any) -> None:
    """Pools relu(normalised x) without storing it. Its gradient is not stored either."""
    maxima, winners = pool.outputs
    outputs = [maxima] if edit.read_only_by(winners) else [maxima, winners]
    norm = edit.producer(pool["x"], fused.FusedNormalize)
    if (
        norm is None
        or norm.op != fused.FusedNormalize(CHANNELS, relu=True)
        or norm["addend"] is not None
        or not edit.read_only_by(norm.outputs[0], pool)
    ):
        edit.replace([pool], fused.FusedMaxPool(op.window, len(outputs)), outputs, x=pool["x"])
        return
    if spread := edit.sole_reader(winners, MaxPoolGradient):
        outputs += _sum_at_winners(edit, spread, op, norm["x"])
    pooling = fused.FusedMaxPool(op.window, len(outputs))
    edit.replace([norm, pool], pooling, outputs, **norm.named(*NORM))


def _sum_at_winners(edit: Rewriter, spread: Call, pool: Any, x: Value) -> list[Value]:
    """Only winners have a gradient, so the norm's sums need only their x. Returns that value."""
    grad, wide = spread["grad"], spread.outputs[0]
    sums = edit.reader(wide, fused.GatedSums)
    gradient = edit.reader(wide, fused.GatedNormalizeGradient)
    if sums is None or gradient is None or gradient["scale_gradient"] is None:
        return []
    if sums["x"] is not x or not edit.read_only_by(wide, sums, gradient):
        return []
    at_winners, gated = Value(grad.spec), Value(grad.spec)
    operands = sums.named() | {"grad": grad, "x": at_winners}
    edit.replace([sums], fused.GatedSums(CHANNELS, keep=True), [gated, *sums.outputs], **operands)
    fusion = fused.PooledNormalizeGradient(pool.window)
    operands = {"grad": gated, "winners": spread["winners"], **gradient.named(*NORM_GRADIENT)}
    edit.replace([spread, gradient], fusion, gradient.outputs, **operands)
    return [at_winners]
