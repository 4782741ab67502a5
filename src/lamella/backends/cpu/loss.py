"""Adapters for the losses, their gradients, and the check of their targets."""

from typing import Any

import numpy as np

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, refusal, require_float32, slots_by_name
from lamella.core.backend import Kernel, Request
from lamella.core.layout import channels_last, row_major
from lamella.primitives import loss
from lamella.primitives.class_sums import ClassSums, ClassSumsGradient
from lamella.primitives.fused import LossWithGradient
from lamella.primitives.ranges import InRange, out_of_range

_CHECKED = ("float32", "float64", "uint8", "int32", "int64")


@adapts(loss.LossSum, loss.LossGradient, loss.LossTargetGradient, LossWithGradient)
def _loss(request: Request, op: Any) -> Kernel:
    x, targets, weights = request.inputs[:3]
    labelled = op.kind.name == loss.CROSS_ENTROPY
    require_float32(x, weights, None if labelled else targets)
    # With channels last, a step or a cell that has a weight of its own is as good as a sample.
    samples = 1 if weights is None else weights.size
    classes = x.shape[1] if labelled or op.kind.name == loss.SOFT_CROSS_ENTROPY else 1
    gradient = "dtargets" if "dtargets" in op.results else "dx"
    settings = {
        "batch": samples,
        "elements": x.size // (samples * classes),
        "delta": op.kind.delta,
        "smoothing": op.kind.label_smoothing,
        "classes": classes,
        "weighted": weights is not None,
        "sum": "sum" in op.results,
        "gradient": gradient in op.results,
        "of_targets": gradient == "dtargets",
    }
    operands = ("x", "targets", "weights", "grad", "sum", gradient)
    slots = map(slots_by_name(request, *op.operands, *op.results).get, operands)
    # Labels and weights that lack the channels come row-major.
    layout = channels_last(len(x.shape))
    return native(request, op.kind.name, settings, layout=layout, slots=slots, overwrites=(0,))


@adapts(ClassSums, ClassSumsGradient)
def _class_sums(request: Request, op: Any) -> Kernel:
    x, labels, weights, *grad = request.inputs
    require_float32(x, weights, *grad)
    require(x.size > 0)
    batch, classes = x.shape[:2]
    settings = {"batch": batch, "classes": classes, "cells": labels.size // batch}
    return native(
        request,
        "class_sums_gradient" if grad else "class_sums",
        settings | {"weighted": weights is not None},
        layout=channels_last(len(x.shape)),
        forms={3: row_major(3)},  # The sums, or their gradient.
        overwrites=(0,) if grad else (),
    )


@adapts(InRange)
def _in_range(request: Request, op: InRange) -> Kernel:
    (x,) = request.inputs
    require(x.dtype.name in _CHECKED)
    per_sample = x.size // x.shape[0] if x.shape else 0
    report = [_CHECKED.index(x.dtype.name), per_sample, *map(ord, op.complaint)]
    settings = {"count": x.size, "low": op.low, "high": op.high, "whole": op.whole}
    return native(request, f"in_range_{x.dtype}", settings | {"report": report})


@refusal("range")
def _out_of_range(position: int, bits: int, kind: int, per_sample: int, *text: int) -> Exception:
    dtype = np.dtype(_CHECKED[kind])
    value = np.array(bits, f"u{dtype.itemsize}").view(dtype)[()]
    return out_of_range(
        "".join(map(chr, text)), value, position // per_sample if per_sample else -1
    )
