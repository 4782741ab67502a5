"""Rules that fuse onto a convolution and its gradients."""

from typing import Any

from lamella.compiler.passes.fuse.chains import tail
from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.primitives import fused
from lamella.primitives.activation import ReLUGradient
from lamella.primitives.conv import Conv, ConvTranspose, ConvWeightGradient
from lamella.primitives.fused import CHANNELS
from lamella.primitives.norm import Moments, NormalizeGradient

CONVOLUTIONS = Conv | ConvTranspose


def fold_into_weights(edit: Rewriter, norm: Call, op: Any) -> None:
    """Constant statistics, scale and shift go into a constant convolution's weights."""
    conv = edit.producer(norm.inputs[0], CONVOLUTIONS)
    if conv is None or op.axes != CHANNELS or norm.inputs[4] is not None:
        return
    constants = [*conv.inputs[1:], *norm.inputs[1:4]]
    if edit.read_only_by(conv.outputs[0], norm) and all(map(edit.is_constant, constants)):
        assert isinstance(conv.op, CONVOLUTIONS)
        fold = Call.new(fused.FoldNorm(conv.op), constants, conv.origin)
        edit.insert_before(conv, fold)
        edit.replace([conv, norm], conv.op, [conv.inputs[0], *fold.outputs], norm.outputs)


def finish_convolution(edit: Rewriter, conv: Call, op: Any) -> None:
    inputs = [conv.inputs[0], None, None, None, *conv.inputs[1:]]
    for moments in edit.readers(conv.outputs[0], Moments):
        if moments.op == Moments(CHANNELS) and moments.inputs[1] is None:
            outputs = [*conv.outputs, *moments.outputs]
            edit.replace(
                [conv, moments], fused.FusedConv(op, moments=True), [*inputs, None], outputs
            )
            return
    chain, addend, relu = tail(edit, conv)
    if relu or conv.inputs[2] is not None or not _gate_convolution(edit, chain, addend):
        edit.replace(chain, fused.FusedConv(op, relu), [*inputs, addend], chain[-1].outputs)


def _gate_convolution(edit: Rewriter, chain: list[Call], addend: Value | None) -> bool:
    """An input gradient goes on through a ReLU, and into the sums of a norm, as it is written."""
    delta, conv = chain[-1].outputs[0], chain[0]
    assert isinstance(conv.op, CONVOLUTIONS)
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
        if sums.op.keep:
            return False
        # A skip connection needs the delta as it is.
        op = fused.GatedConv(conv.op, keep=False)
        edit.replace([*chain, sums], op, [*inputs, *sums.inputs[1:]], [delta, *sums.outputs])
        return True
    outputs = sums.outputs if sums.op.keep else [Value(delta.spec), *sums.outputs]
    edit.replace([*chain, sums], op, [*inputs, *sums.inputs[1:]], outputs)
    if gradient is not None:
        plain = [outputs[0], *gradient.inputs[1:6], None]
        edit.replace([gradient], NormalizeGradient(CHANNELS), plain, gradient.outputs)
    return True


def normalize_on_reading(edit: Rewriter, norm: Call, op: Any) -> None:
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


def join_separable(edit: Rewriter, first: Any, op: Any) -> None:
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
