"""The shapes and checks of what a loss is given beside the outputs: targets, weights and masks.

Over outputs (batch, channels, *space), weights or a mask are (batch,), (batch, time),
(batch, *space), or shaped like the outputs.
"""

import sys
from typing import Any

import numpy as np

from lamella.core.dtypes import INT64, Buffer, DType, Shape, as_numbers
from lamella.core.errors import ShapeError
from lamella.primitives import loss as kinds
from lamella.primitives.loss import spread
from lamella.primitives.ranges import InRange

WEIGHTS = InRange(-sys.float_info.max, sys.float_info.max, False, "sample weights must be finite")


def takes_labels(name: str, output_shape: Shape) -> bool:
    """Whether the targets are class numbers, and so lack the outputs' axis 1."""
    by_channels = name in (kinds.DICE, kinds.DICE_CROSS_ENTROPY)
    return name == kinds.CROSS_ENTROPY or (by_channels and output_shape[1:2] != (1,))


def activation_of(name: str, output_shape: Shape) -> str | None:
    """What turns the outputs into probabilities, for a classification loss."""
    if name == kinds.SOFT_CROSS_ENTROPY or takes_labels(name, output_shape):
        return "softmax"
    return None if name in kinds.REGRESSIONS else "sigmoid"


def target_range(kind: str, output_shape: Shape) -> InRange | None:
    if takes_labels(kind, output_shape):
        classes = output_shape[1] if output_shape[1:] else 0
        labels = f"whole-number labels from 0 to {classes - 1}, as the output has {classes} classes"
        return InRange(0, classes - 1, True, f"{kind} wants {labels}")
    shares = InRange(0, 1, False, f"{kind} wants targets from 0 to 1")
    return shares if activation_of(kind, output_shape) else None


def checked_targets(
    kind: str, output_shape: Shape, targets: Any, dtype: DType, mask: Buffer | None = None
) -> Buffer:
    """Targets in the shape and type that the loss op takes. Those that are masked become zero."""
    values = as_numbers(targets, "the targets")
    shape = checked_target_shape(kind, output_shape, values.shape)
    values = without_masked(values.reshape(shape), mask, len(output_shape))
    labelled = takes_labels(kind, output_shape)
    if labelled and values.dtype.kind in "iu" and values.dtype.isnative:
        # Without a sign a negative label is huge, so one pass is enough.
        largest = values.view(f"u{values.itemsize}").max(initial=0)
        if largest < min(output_shape[1], np.iinfo(values.dtype).max):
            return values.astype(INT64, copy=False)
    if wanted := target_range(kind, output_shape):
        wanted.check(values)
    return values.astype(INT64 if labelled else dtype, copy=False)


def checked_target_shape(kind: str, output_shape: Shape, given: Shape) -> Shape:
    """The shape that the op takes."""
    if kind in kinds.OVERLAPS and len(output_shape) < 2:
        raise ShapeError(f"{kind} wants logits (batch, channels, ...), got {output_shape}")
    if activation_of(kind, output_shape) == "softmax" and output_shape[1:2] < (2,):
        raise ShapeError(
            f"{kind} wants logits (batch, classes, ...) with at least 2 classes, got "
            f"{output_shape}; for a single logit use binary_cross_entropy"
        )
    labelled = takes_labels(kind, output_shape)
    wanted = cells_of(output_shape) if labelled else output_shape
    if not same_but_for_one_channel(wanted, given):
        hint = ""
        if given == output_shape:
            other = kinds.BINARY_DICE if kind == kinds.DICE else kinds.SOFT_CROSS_ENTROPY
            hint = f"; give class numbers, not one-hot rows, or use {other}"
        raise ShapeError(
            f"{kind} wants targets of shape {wanted} for outputs {output_shape}, got {given}{hint}"
        )
    return wanted


def known_shape(output_shape: Shape, target_shape: Shape) -> Shape:
    """That of the mask which says of each target whether it is known."""
    cells = cells_of(output_shape)
    return cells if same_but_for_one_channel(cells, target_shape) else output_shape


def cells_of(output_shape: Shape) -> Shape:
    return output_shape[:1] + output_shape[2:]


def same_but_for_one_channel(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal, or would be if one had not an axis 1 of extent 1."""
    short, long = sorted((first, second), key=len)
    return long in (short, (*short[:1], 1, *short[1:]))


def mask_shape(mask: Shape, values: Shape, output_ndim: int) -> Shape:
    """How a mask lies over values that are shaped like the outputs, or lack their axis 1."""
    shape = spread(mask, len(values), 1 if len(values) < output_ndim else 2)
    given = [n for n in shape if n != 1]
    if (
        len(shape) != len(values)
        or [m for m, n in zip(values, shape, strict=True) if n != 1] != given
    ):
        raise ShapeError(
            f"a mask or weights of shape {mask} do not fit targets or loss values of shape "
            f"{values}; they must keep the outputs' time axis, or their spatial ones"
        )
    return shape


def product_of(first: Any, second: Any, output_ndim: int) -> Any:
    """Of two masks or weights, of which either may be None. It has the shape of the finer one."""
    if first is None or second is None:
        return second if first is None else first
    coarse, fine = sorted((first, second), key=lambda values: values.ndim)
    coarse = coarse.reshape(mask_shape(coarse.shape, fine.shape, output_ndim))
    return fine & coarse if fine.dtype.kind == coarse.dtype.kind == "b" else fine * coarse


def without_masked(values: Buffer, mask: Buffer | None, output_ndim: int) -> Buffer:
    if mask is None:
        return values
    kept = mask.reshape(mask_shape(mask.shape, values.shape, output_ndim))
    return np.where(kept, values, 0) if values.dtype.kind == "f" else values * kept


def checked_weights(weights: Any, output_shape: Shape, dtype: DType) -> Buffer:
    values = as_numbers(weights, "the sample weights")
    shape = checked_weights_shape(values.shape, output_shape)
    if not np.isfinite(values).all():
        WEIGHTS.check(values)
    return values.reshape(shape).astype(dtype, copy=False)


def checked_weights_shape(shape: Shape, output_shape: Shape) -> Shape:
    """That of one weight for each sample, or for each cell."""
    count, cells = output_shape[0], cells_of(output_shape)
    for wanted in ((count,), cells):
        if same_but_for_one_channel(wanted, shape) and len(shape) >= len(wanted):
            return wanted
    each_cell = f", or per cell, shape {cells}" if len(cells) > 1 else ""
    raise ShapeError(f"expected one weight per sample, shape ({count},){each_cell}, got {shape}")
