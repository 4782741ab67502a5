"""Rules that fuse onto a max pool and its gradient."""

from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.primitives import fused
from lamella.primitives.fused import CHANNELS
from lamella.primitives.pool import MaxPool, MaxPoolGradient


def gate_before_spreading(edit: Rewriter, gate: Call, op: Any) -> None:
    """Only a window's maximum has a gradient, so the ReLU before a max pool can gate that alone."""
    spread = edit.producer(gate.inputs[0], MaxPoolGradient)
    pool = spread and edit.producer(spread.inputs[1], MaxPool)
    if not spread or not pool or pool.inputs[0] is not gate.inputs[1]:
        return
    if edit.read_only_by(spread.outputs[0], gate):
        gated = Value(pool.outputs[0].spec)
        edit.replace([gate], op, [spread.inputs[0], pool.outputs[0]], [gated])
        edit.replace([spread], spread.op, [gated, spread.inputs[1]], gate.outputs)


def pool_normalized(edit: Rewriter, pool: Call, op: Any) -> None:
    """Pools relu(normalised x) without storing it. Its gradient is not stored either."""
    maxima, winners = pool.outputs
    outputs = [maxima] if edit.read_only_by(winners) else [maxima, winners]
    norm = edit.producer(pool.inputs[0], fused.FusedNormalize)
    if (
        norm is None
        or norm.op != fused.FusedNormalize(CHANNELS, relu=True)
        or norm.inputs[4] is not None
        or not edit.read_only_by(norm.outputs[0], pool)
    ):
        inputs = [pool.inputs[0], None, None, None]
        edit.replace([pool], fused.FusedMaxPool(op.window, len(outputs)), inputs, outputs)
        return
    if spread := edit.sole_reader(winners, MaxPoolGradient):
        outputs += _sum_at_winners(edit, spread, op, norm.inputs[0])
    pooling = fused.FusedMaxPool(op.window, len(outputs))
    edit.replace([norm, pool], pooling, norm.inputs[:4], outputs)


def _sum_at_winners(edit: Rewriter, spread: Call, pool: Any, x: Value | None) -> list[Value]:
    """Only winners have a gradient, so the norm's sums need only their x. Returns that value."""
    (delta, winners), wide = spread.inputs, spread.outputs[0]
    sums = next(iter(edit.readers(wide, fused.GatedSums)), None)
    gradient = next(iter(edit.readers(wide, fused.GatedNormalizeGradient)), None)
    if delta is None or sums is None or gradient is None or gradient.inputs[4] is None:
        return []
    if sums.inputs[1] is not x or not edit.read_only_by(wide, sums, gradient):
        return []
    at_winners, gated = Value(delta.spec), Value(delta.spec)
    inputs = [delta, at_winners, *sums.inputs[2:]]
    edit.replace([sums], fused.GatedSums(CHANNELS, keep=True), inputs, [gated, *sums.outputs])
    inputs = [gated, winners, *gradient.inputs[1:6]]
    op = fused.PooledNormalizeGradient(pool.window)
    edit.replace([spread, gradient], op, inputs, gradient.outputs)
    return [at_winners]
