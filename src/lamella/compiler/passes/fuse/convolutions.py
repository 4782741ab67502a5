"""Rules that fuse onto a convolution and its gradients."""

from dataclasses import replace
from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.primitives import fused
from lamella.primitives.activation import ReLUGradient
from lamella.primitives.conv import Conv, ConvTranspose, ConvWeightGradient
from lamella.primitives.fused import CHANNELS, NORM, NORM_GRADIENT
from lamella.primitives.norm import Moments, NormalizeGradient

CONVOLUTIONS = Conv | ConvTranspose


def fold_into_weights(edit: Rewriter, norm: Call, op: Any) -> None:
    """Constant statistics, scale and shift go into a constant convolution's weights.

    Weights that are inputs are folded in every run, if they are much smaller than the result.
    """
    conv = edit.producer(norm["x"], CONVOLUTIONS)
    if conv is None or op.axes != CHANNELS or norm["mask"] is not None:
        return
    constants = conv.named("weight", "bias") | norm.named("statistics", "scale", "shift")
    small = 4 * conv["weight"].spec.size <= conv.outputs[0].spec.size
    known = edit.is_given if small else edit.is_constant
    if edit.read_only_by(conv.outputs[0], norm) and all(map(known, constants.values())):
        assert isinstance(conv.op, CONVOLUTIONS)
        folding = fused.FoldNorm(isinstance(conv.op, ConvTranspose), conv.op.geometry.groups)
        fold = Call.new(folding, folding.ordered(**constants), conv.origin)
        edit.insert_before(conv, fold)
        weight, bias = fold.outputs
        edit.replace([conv, norm], conv.op, norm.outputs, x=conv["x"], weight=weight, bias=bias)


def finish_convolution(edit: Rewriter, conv: Call, op: Any) -> None:
    for moments in edit.readers(conv.outputs[0], Moments):
        if moments.op == Moments(CHANNELS) and moments["mask"] is None:
            fusion, outputs = fused.FusedConv(op, moments=True), [*conv.outputs, *moments.outputs]
            edit.replace([conv, moments], fusion, outputs, **conv.named())
            return
    chain, addend, relu = edit.epilogue(conv)
    if relu or conv["bias"] is not None or not _gate_convolution(edit, chain, addend):
        fusion = fused.FusedConv(op, relu)
        edit.replace(chain, fusion, chain[-1].outputs, **conv.named(), addend=addend)


def _gate_convolution(edit: Rewriter, chain: list[Call], addend: Value | None) -> bool:
    """An input gradient goes on through a ReLU, and into the sums of a norm, as it is written."""
    grad, conv = chain[-1].outputs[0], chain[0]
    assert isinstance(conv.op, CONVOLUTIONS)
    op = fused.GatedConv(conv.op)
    operands = {"grad": conv["x"], "weight": conv["weight"], "addend": addend}
    if (gate := edit.sole_reader(grad, ReLUGradient)) and gate.reads_only_as(grad, "grad"):
        edit.replace([*chain, gate], op, gate.outputs, **operands, activation=gate["activation"])
        return True
    sums: Any = edit.reader(grad, fused.GatedSums)
    if sums is None or sums.op.axes != CHANNELS or not sums.reads_only_as(grad, "grad"):
        return False
    op, operands = replace(op, bend=sums.op.bend), operands | sums.named(*NORM, "activation")
    # Where the sums did not keep the gradient that passed, the norm's gradient can now read it.
    gradient = None if sums.op.keep else edit.reader(grad, fused.GatedNormalizeGradient)
    if not edit.read_only_by(grad, sums, gradient):
        if sums.op.keep:
            return False
        # A skip connection needs the gradient as it is.
        op = replace(op, keep=False)
        edit.replace([*chain, sums], op, [grad, *sums.outputs], **operands)
        return True
    outputs = sums.outputs if sums.op.keep else [Value(grad.spec), *sums.outputs]
    edit.replace([*chain, sums], op, outputs, **operands)
    if gradient is not None:
        plain, norm = NormalizeGradient(CHANNELS), gradient.named(*NORM_GRADIENT)
        edit.replace([gradient], plain, gradient.outputs, grad=outputs[0], **norm)
    return True


def normalize_on_reading(edit: Rewriter, norm: Call, op: Any) -> None:
    """If just one convolution and its weight gradient read relu(normalised x), none is stored."""
    y = norm.outputs[0]
    convs = [call for call in edit.readers(y, fused.FusedConv) if call["statistics"] is None][:1]
    readers = convs + edit.readers(y, ConvWeightGradient)
    rectified = fused.FusedNormalize(CHANNELS, relu=True, bend=op.bend)
    if op != rectified or norm["addend"] is not None or not convs:
        return
    if not edit.read_only_by(y, *readers) or not all(c.reads_only_as(y, "x") for c in readers):
        return
    for call in readers:
        operands = call.named() | norm.named(*NORM)
        if isinstance(call.op, ConvWeightGradient):
            edit.replace(
                [call], fused.FusedWeightGradient(call.op, op.bend), call.outputs, **operands
            )
        else:
            assert isinstance(call.op, fused.FusedConv)
            edit.replace([call, norm], replace(call.op, bend=op.bend), call.outputs, **operands)


def join_separable(edit: Rewriter, first: Any, op: Any) -> None:
    """Where only a pointwise convolution needs the result of a depthwise one, as in inference."""
    between = first.outputs[0]
    second: Any = edit.sole_reader(between, fused.FusedConv)
    if second is None or first["addend"] is not None or not second.reads_only_as(between, "x"):
        return
    plain = all(
        type(call.op.conv) is Conv
        and call.op.conv.geometry.algorithm == "auto"
        and not call.op.moments
        and call["statistics"] is None
        for call in (first, second)
    )
    if plain and op.conv.geometry.depthwise and second.op.conv.geometry.pointwise:
        inner = {"x": first["x"], "inner_weight": first["weight"], "inner_bias": first["bias"]}
        fusion, outer = fused.Separable(op, second.op), second.named("weight", "bias", "addend")
        edit.replace([first, second], fusion, second.outputs, **inner, **outer)
