"""The named losses, and the checks of their targets."""

from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, apply, as_variable, converted
from lamella.core.dtypes import INT64, Buffer, DType, Shape, as_numbers
from lamella.core.errors import ArgumentError, ShapeError
from lamella.ops._arrays import as_float
from lamella.primitives.loss import BINARY_CROSS_ENTROPY, CROSS_ENTROPY, MSE, LossSum


def cross_entropy(logits: Any, labels: Any, *, weights: Any = None) -> Variable:
    """The mean of -log softmax(logits)[label], for (batch, classes, *space) and (batch, *space).

    With per-sample `weights`, which may be negative, each loss is sum(weight * element) / count.
    """
    return _checked_loss(CROSS_ENTROPY, logits, labels, weights)


def binary_cross_entropy(logits: Any, targets: Any, *, weights: Any = None) -> Variable:
    """The mean cross-entropy of sigmoid(logits) against targets from 0 to 1."""
    return _checked_loss(BINARY_CROSS_ENTROPY, logits, targets, weights)


def mse(outputs: Any, targets: Any, *, weights: Any = None) -> Variable:
    """The mean squared difference. Targets (batch,) match outputs (batch, 1); none is broadcast."""
    return _checked_loss(MSE, outputs, targets, weights)


def _checked_loss(kind: str, outputs: Any, targets: Any, weights: Any) -> Variable:
    outputs = as_float(outputs)
    if isinstance(targets, Variable) and kind != CROSS_ENTROPY:
        _check_target_shape(kind, outputs.shape, targets.shape)
        targets = converted(targets, outputs.dtype).reshape(outputs.shape)
    else:
        values = checked_targets(kind, outputs.shape, targets, outputs.dtype)
        targets = Variable(values, dtype=values.dtype)
    if weights is not None:
        if not outputs.ndim:
            raise ShapeError("sample weights need outputs with a batch axis")
        weights = as_variable(checked_weights(weights, len(outputs), outputs.dtype))
    return mean_loss(kind, outputs, targets, weights)


def mean_loss(
    kind: str, outputs: Variable, targets: Variable, weights: Variable | None
) -> Variable:
    """A loss on targets that have been checked. With no elements it is zero."""
    return apply(LossSum(kind), outputs, targets, weights) / max(targets.size, 1)


def checked_targets(kind: str, output_shape: Shape, targets: Any, dtype: DType) -> Buffer:
    """Targets in the shape and type that the loss op takes."""
    values = as_numbers(targets, "the targets")
    shape = _check_target_shape(kind, output_shape, values.shape)
    values = values.reshape(shape)
    if kind == CROSS_ENTROPY:
        classes = output_shape[1]
        fractional = values.dtype.kind == "f" and (values != np.floor(values)).any()
        if fractional or (values.size and (values.min() < 0 or values.max() >= classes)):
            wrong = (values != np.floor(values)) | (values < 0) | (values >= classes)
            raise ArgumentError(
                f"cross_entropy wants whole-number labels from 0 to {classes - 1}, as the output "
                f"has {classes} classes; got {_first(values, wrong)}"
            )
        return values.astype(INT64, copy=False)
    if kind == BINARY_CROSS_ENTROPY and (wrong := ~((values >= 0) & (values <= 1))).any():
        raise ArgumentError(
            f"binary_cross_entropy wants targets from 0 to 1; got {_first(values, wrong)}"
        )
    return values.astype(dtype, copy=False)


def checked_weights(weights: Any, count: int, dtype: DType) -> Buffer:
    values = as_numbers(weights, "the sample weights")
    if values.shape not in ((count,), (count, 1)):
        raise ShapeError(f"expected one weight per sample, shape ({count},), got {values.shape}")
    if (wrong := ~np.isfinite(values)).any():
        raise ArgumentError(f"sample weights must be finite; got {_first(values, wrong)}")
    return values.reshape(count).astype(dtype, copy=False)


def same_but_for_one_channel(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal, or would be if one had not an axis 1 of extent 1."""
    short, long = sorted((first, second), key=len)
    return long in (short, (*short[:1], 1, *short[1:]))


def _check_target_shape(kind: str, output_shape: Shape, given: Shape) -> Shape:
    """The shape that the op takes."""
    wanted = output_shape
    if kind == CROSS_ENTROPY:
        if len(output_shape) < 2 or output_shape[1] < 2:
            raise ShapeError(
                f"cross_entropy wants logits (batch, classes, ...) with at least 2 classes, got "
                f"{output_shape}; for a single logit use binary_cross_entropy"
            )
        wanted = output_shape[:1] + output_shape[2:]
    if not same_but_for_one_channel(wanted, given):
        hint = "; give class numbers, not one-hot rows" if given == output_shape else ""
        raise ShapeError(
            f"{kind} wants targets of shape {wanted} for outputs {output_shape}, got {given}{hint}"
        )
    return wanted


def _first(values: Buffer, wrong: Buffer) -> str:
    index = tuple(np.argwhere(wrong)[0])
    return f"{values[index]} in sample {index[0]}" if index else str(values)
