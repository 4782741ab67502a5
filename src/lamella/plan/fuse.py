"""The pass that merges neighbouring calls, so that their values make one trip through memory."""

from typing import Any

from lamella.plan.program import Call, Program, Value
from lamella.plan.rewrite import Rewriter
from lamella.primitives import fused
from lamella.primitives.activation import ReLU, ReLUGradient
from lamella.primitives.conv import Conv, ConvTranspose, ConvWeightGradient
from lamella.primitives.elementwise import Add
from lamella.primitives.fused import CHANNELS
from lamella.primitives.loss import LossGradient, LossSum
from lamella.primitives.norm import Moments, Normalize, NormalizeGradient, NormalizeSums
from lamella.primitives.pool import MaxPool, MaxPoolGradient
from lamella.primitives.reduce import Sum

_CONVOLUTIONS = Conv | ConvTranspose


def fuse(program: Program) -> Program:
    edit = Rewriter(program)
    # The order matters: each rule looks at what the ones before it have left.
    for kind, rule in (
        (Normalize, _fold_into_weights),
        (Normalize, _finish_normalize),
        (ReLUGradient, _gate_norm_gradients),
        (ReLUGradient, _gate_before_spreading),
        (MaxPool, _pool_normalized),
        (fused.FusedNormalize, _add_after_relu),
        (_CONVOLUTIONS, _finish_convolution),
        (fused.FusedNormalize, _normalize_on_reading),
        (NormalizeGradient | fused.GatedNormalizeGradient, _sum_while_writing),
        (fused.FusedConv, _join_separable),
        (LossGradient, _join_loss),
    ):
        for call in edit.calls(kind):
            if edit.holds(call):
                rule(edit, call, call.op)
    return edit.result()


def _fold_into_weights(edit: Rewriter, norm: Call, op: Any) -> None:
    """Constant statistics, scale and shift go into a constant convolution's weights."""
    conv = edit.producer(norm.inputs[0], _CONVOLUTIONS)
    if conv is None or op.axes != CHANNELS or norm.inputs[4] is not None:
        return
    constants = [*conv.inputs[1:], *norm.inputs[1:4]]
    if edit.read_only_by(conv.outputs[0], norm) and all(map(edit.is_constant, constants)):
        assert isinstance(conv.op, _CONVOLUTIONS)
        fold = Call.new(fused.FoldNorm(conv.op), constants, conv.origin)
        edit.insert_before(conv, fold)
        edit.replace([conv, norm], conv.op, [conv.inputs[0], *fold.outputs], norm.outputs)


def _tail(edit: Rewriter, first: Call) -> tuple[list[Call], Value | None, bool]:
    """As much as there is of the chain call, Add, ReLU; its addend; whether it has the ReLU."""
    chain, addend = [first], None
    if add := edit.sole_reader(first.outputs[0], Add):
        others = [value for value in add.reads if value is not first.outputs[0]]
        if others and others[0].spec == first.outputs[0].spec:
            chain, addend = [first, add], others[0]
    relu = edit.sole_reader(chain[-1].outputs[0], ReLU)
    return [*chain, relu] if relu else chain, addend, relu is not None


def _finish_normalize(edit: Rewriter, norm: Call, op: Any) -> None:
    chain, addend, relu = _tail(edit, norm)
    if len(chain) > 1 and norm.inputs[4] is None:
        inputs = [*norm.inputs[:4], addend]
        edit.replace(chain, fused.FusedNormalize(op.axes, relu), inputs, chain[-1].outputs)


def _gate_norm_gradients(edit: Rewriter, gate: Call, _: Any) -> None:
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


def _gate_before_spreading(edit: Rewriter, gate: Call, op: Any) -> None:
    """Only a window's maximum has a gradient, so the ReLU before a max pool can gate that alone."""
    spread = edit.producer(gate.inputs[0], MaxPoolGradient)
    pool = spread and edit.producer(spread.inputs[1], MaxPool)
    if not spread or not pool or pool.inputs[0] is not gate.inputs[1]:
        return
    if edit.read_only_by(spread.outputs[0], gate):
        gated = Value(pool.outputs[0].spec)
        edit.replace([gate], op, [spread.inputs[0], pool.outputs[0]], [gated])
        edit.replace([spread], spread.op, [gated, spread.inputs[1]], gate.outputs)


def _reader_of_delta(edit: Rewriter, delta: Value, kind: Any) -> Call | None:
    """An unmasked call that takes this as its delta."""
    calls = edit.readers(delta, kind)
    return next((c for c in calls if c.inputs[0] is delta and c.inputs[-1] is None), None)


def _pool_normalized(edit: Rewriter, pool: Call, op: Any) -> None:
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


def _add_after_relu(edit: Rewriter, norm: Call, op: Any) -> None:
    chain, addend, _ = _tail(edit, norm)
    if norm.inputs[4] is None and addend is not None:
        fusion = fused.FusedNormalize(op.axes, op.relu, add_last=True)
        edit.replace(chain[:2], fusion, [*norm.inputs[:4], addend], chain[1].outputs)


def _finish_convolution(edit: Rewriter, conv: Call, op: Any) -> None:
    inputs = [conv.inputs[0], None, None, None, *conv.inputs[1:]]
    for moments in edit.readers(conv.outputs[0], Moments):
        if moments.op == Moments(CHANNELS) and moments.inputs[1] is None:
            outputs = [*conv.outputs, *moments.outputs]
            edit.replace(
                [conv, moments], fused.FusedConv(op, moments=True), [*inputs, None], outputs
            )
            return
    chain, addend, relu = _tail(edit, conv)
    if relu or conv.inputs[2] is not None or not _gate_convolution(edit, chain, addend):
        edit.replace(chain, fused.FusedConv(op, relu), [*inputs, addend], chain[-1].outputs)


def _gate_convolution(edit: Rewriter, chain: list[Call], addend: Value | None) -> bool:
    """An input gradient goes on through a ReLU, and into the sums of a norm, as it is written."""
    delta, conv = chain[-1].outputs[0], chain[0]
    assert isinstance(conv.op, _CONVOLUTIONS)
    op, inputs = fused.GatedConv(conv.op), [*conv.inputs[:2], addend]
    if (gate := edit.sole_reader(delta, ReLUGradient)) and gate.inputs[1] is not delta:
        edit.replace([*chain, gate], op, [*inputs, *[None] * 4, gate.inputs[1]], gate.outputs)
        return True
    sums: Any = next(iter(edit.readers(delta, fused.GatedSums)), None)
    if sums is None or sums.op.axes != CHANNELS or delta in sums.inputs[1:]:
        return False
    # Where the sums did not keep the delta that passed, the norm's gradient can now read it.
    gradient = (
        None
        if sums.op.keep
        else next(iter(edit.readers(delta, fused.GatedNormalizeGradient)), None)
    )
    if not edit.read_only_by(delta, sums, gradient):
        return False
    outputs = sums.outputs if sums.op.keep else [Value(delta.spec), *sums.outputs]
    edit.replace([*chain, sums], op, [*inputs, *sums.inputs[1:]], outputs)
    if gradient is not None:
        plain = [outputs[0], *gradient.inputs[1:6], None]
        edit.replace([gradient], NormalizeGradient(CHANNELS), plain, gradient.outputs)
    return True


def _normalize_on_reading(edit: Rewriter, norm: Call, op: Any) -> None:
    """If just one convolution and its weight gradient read relu(normalised x), none is stored."""
    y = norm.outputs[0]
    convs = [call for call in edit.readers(y, fused.FusedConv) if call.inputs[1] is None][:1]
    readers = convs + edit.readers(y, ConvWeightGradient)
    if (op, norm.inputs[4]) != (fused.FusedNormalize(CHANNELS, relu=True), None) or not convs:
        return
    if not edit.read_only_by(y, *readers) or any(y in call.inputs[1:] for call in readers):
        return
    for call in readers:
        if isinstance(call.op, ConvWeightGradient):
            inputs = [*norm.inputs[:4], call.inputs[1]]
            edit.replace([call], fused.FusedWeightGradient(call.op), inputs, call.outputs)
        else:
            edit.replace([call, norm], call.op, [*norm.inputs[:4], *call.inputs[4:]], call.outputs)


def _join_separable(edit: Rewriter, first: Any, op: Any) -> None:
    """Where only a pointwise convolution needs the result of a depthwise one, as in inference."""
    second: Any = edit.sole_reader(first.outputs[0], fused.FusedConv)
    if second is None or first.inputs[6] is not None or first.outputs[0] in second.inputs[1:]:
        return
    plain = all(
        type(call.op.conv) is Conv
        and (call.op.conv.geometry.algorithm, call.op.moments, call.inputs[1])
        == ("auto", False, None)
        for call in (first, second)
    )
    if plain and op.conv.geometry.depthwise and second.op.conv.geometry.pointwise:
        inputs = [first.inputs[0], *first.inputs[4:6], *second.inputs[4:]]
        edit.replace([first, second], fused.Separable(op, second.op), inputs, second.outputs)


def _sum_while_writing(edit: Rewriter, gradient: Call, op: Any) -> None:
    result = gradient.outputs[0]
    total = Sum(tuple(axis for axis in range(len(result.spec.shape)) if axis not in op.axes))
    masked = isinstance(op, NormalizeGradient) and gradient.inputs[-1] is not None
    for call in edit.readers(result, Sum):
        if call.op == total and not masked:
            fusion = fused.SummedGradient(op, total)
            edit.replace([gradient, call], fusion, gradient.inputs, [result, *call.outputs])
            return


def _join_loss(edit: Rewriter, gradient: Call, op: Any) -> None:
    for total in edit.readers(gradient.reads[0], LossSum):
        same = total.op == LossSum(op.kind) and list(total.inputs) == list(gradient.inputs[:3])
        if same and not _depends_on(edit, gradient.reads[-1], total):
            outputs = [*gradient.outputs, *total.outputs]
            edit.replace(
                [total, gradient], fused.LossWithGradient(op.kind), gradient.inputs, outputs
            )
            return


def _depends_on(edit: Rewriter, value: Value, call: Call) -> bool:
    stack, seen = [value], set()
    while stack:
        maker = edit.producer(stack.pop(), object)
        if maker is not None and maker not in seen:
            seen.add(maker)
            stack += maker.reads
    return call in seen
