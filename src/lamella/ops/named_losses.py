"""The named losses, as functions for a loop of one's own."""

from typing import Any

from lamella.autograd.variable import Variable, as_variable, converted
from lamella.core.dtypes import BOOL
from lamella.core.errors import ArgumentError, ShapeError
from lamella.ops.arrays import as_float
from lamella.ops.losses import (
    activation_behind,
    activation_of,
    checked_formula,
    checked_target_shape,
    checked_targets,
    checked_weights,
    mean_loss,
    takes_labels,
)
from lamella.ops.masks import mask_values
from lamella.primitives import loss as kinds
from lamella.primitives.loss import Formula


def cross_entropy(
    logits: Any, labels: Any, *, weights: Any = None, mask: Any = None, label_smoothing: float = 0
) -> Variable:
    """The mean of -log softmax(logits)[label], for (batch, classes, *space) and (batch, *space).

    With per-sample `weights`, which may be negative, each loss is sum(weight * element) / count.
    The steps where `mask`, (batch, time), is false are in neither the sum nor the count.
    `label_smoothing` is the share of the label's probability that is spread over all classes.
    """
    kind = checked_formula(kinds.CROSS_ENTROPY, label_smoothing=label_smoothing)
    return _checked_loss(kind, logits, labels, weights, mask)


def soft_cross_entropy(
    logits: Any, probabilities: Any, *, weights: Any = None, mask: Any = None
) -> Variable:
    """The mean of -sum(probabilities * log softmax(logits)), with the classes on axis 1 of both."""
    return _checked_loss(Formula(kinds.SOFT_CROSS_ENTROPY), logits, probabilities, weights, mask)


def binary_cross_entropy(
    logits: Any, targets: Any, *, weights: Any = None, mask: Any = None
) -> Variable:
    """The mean cross-entropy of sigmoid(logits) against targets from 0 to 1."""
    return _checked_loss(Formula(kinds.BINARY_CROSS_ENTROPY), logits, targets, weights, mask)


def mse(outputs: Any, targets: Any, *, weights: Any = None, mask: Any = None) -> Variable:
    """The mean squared difference. Targets (batch,) match outputs (batch, 1); none is broadcast."""
    return _checked_loss(Formula(kinds.MSE), outputs, targets, weights, mask)


def mae(outputs: Any, targets: Any, *, weights: Any = None, mask: Any = None) -> Variable:
    """The mean absolute difference, whose slope at 0 is 0."""
    return _checked_loss(Formula(kinds.MAE), outputs, targets, weights, mask)


def huber(
    outputs: Any, targets: Any, *, weights: Any = None, mask: Any = None, delta: float = 1
) -> Variable:
    """The mean of d**2 / 2 for differences up to `delta`, and delta * (|d| - delta / 2) beyond."""
    return _checked_loss(checked_formula(kinds.HUBER, delta=delta), outputs, targets, weights, mask)


def dice(
    logits: Any, targets: Any, *, weights: Any = None, mask: Any = None, smooth: float = 1
) -> Variable:
    """The mean over samples and classes of 1 - (2 sum(p t) + smooth) / (sum(p + t) + smooth).

    With one channel, p is its sigmoid and the targets run from 0 to 1. With more, p is their
    softmax and the targets are labels (batch, *space).
    """
    return _checked_loss(checked_formula(kinds.DICE, smooth=smooth), logits, targets, weights, mask)


def binary_dice(
    logits: Any, targets: Any, *, weights: Any = None, mask: Any = None, smooth: float = 1
) -> Variable:
    """`dice` with a sigmoid on each channel, for regions that may overlap."""
    kind = checked_formula(kinds.BINARY_DICE, smooth=smooth)
    return _checked_loss(kind, logits, targets, weights, mask)


def _checked_loss(kind: Formula, outputs: Any, targets: Any, weights: Any, mask: Any) -> Variable:
    outputs = as_float(outputs)
    if (made := activation_behind(outputs)) and made == activation_of(kind.name, outputs.shape):
        raise ArgumentError(
            f"{kind.name} takes logits, but these values come from a {made}, so probabilities "
            f"would be made twice; give it what the {made} was given"
        )
    real = None if mask is None else mask_values(mask)
    if real is not None and real.shape not in (outputs.shape[:1], outputs.shape[:3:2]):
        raise ShapeError(
            f"the mask for outputs {outputs.shape} must have shape {outputs.shape[:3:2]}, got "
            f"{real.shape}; a model called with return_mask=True gives that of its outputs"
        )
    if isinstance(targets, Variable) and not takes_labels(kind.name, outputs.shape):
        checked_target_shape(kind.name, outputs.shape, targets.shape)
        targets = converted(targets, outputs.dtype).reshape(outputs.shape)
    else:
        values = checked_targets(kind.name, outputs.shape, targets, outputs.dtype, real)
        targets = Variable(values, dtype=values.dtype)
    if weights is not None:
        if not outputs.ndim:
            raise ShapeError("sample weights need outputs with a batch axis")
        weights = as_variable(checked_weights(weights, len(outputs), outputs.dtype))
    kept = None if real is None else Variable(real, dtype=BOOL)
    return mean_loss(kind, outputs, targets, weights, kept)
