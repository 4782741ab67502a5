"""The losses, and what the Trainer shares with them: sums under a mask, and checked targets."""

import sys
from typing import Any

import numpy as np

from lamella.autograd.tape import Result
from lamella.autograd.variable import Variable, apply, as_variable, converted
from lamella.core import checks
from lamella.core.dtypes import BOOL, FLOAT64, INT64, Buffer, DType, Shape, as_numbers
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.execute import call
from lamella.core.op import Copy
from lamella.ops.activations import sigmoid, softmax
from lamella.ops.arrays import as_float, maximum, where
from lamella.ops.masks import mask_values
from lamella.primitives import dropout, gather, movement, pool, resample, steps
from lamella.primitives import loss as kinds
from lamella.primitives.activation import Sigmoid
from lamella.primitives.loss import Formula, LossSum, spread
from lamella.primitives.ranges import InRange
from lamella.primitives.softmax import Softmax

#: The number of loss elements. Under a mask it is computed along with the loss, in float64.
Count = int | Variable

# These make probabilities of probabilities.
_PASSING_OPS = (
    *(Copy, movement.Reshape, movement.Transpose, movement.Slice, gather.Gather),
    *(dropout.Dropout, pool.MaxPool, pool.AvgPool, resample.Resample, steps.TakeSteps),
)
_WEIGHTS = InRange(-sys.float_info.max, sys.float_info.max, False, "sample weights must be finite")
_FLAGS = InRange(0, 1, True, "a mask holds 1 or True for a real step and 0 or False for padding")
_OPTIONS = {
    kinds.CROSS_ENTROPY: "label_smoothing",
    kinds.HUBER: "delta",
    kinds.DICE: "smooth",
    kinds.BINARY_DICE: "smooth",
}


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
    real = None if mask is None else _loss_mask(mask, outputs.shape)
    kept = None if real is None else as_variable(real, BOOL)
    if isinstance(targets, Variable) or isinstance(real, Variable):
        targets = _target_variable(kind.name, outputs, targets, kept)
    else:
        values = checked_targets(kind.name, outputs.shape, targets, outputs.dtype, real)
        targets = Variable(values, dtype=values.dtype)
    if weights is not None:
        if not outputs.ndim:
            raise ShapeError("sample weights need outputs with a batch axis")
        if isinstance(weights, Variable):
            _check_weights_shape(weights.shape, len(outputs))
            weights = converted(_in_range(_WEIGHTS, weights), outputs.dtype).reshape(len(outputs))
        else:
            weights = as_variable(checked_weights(weights, len(outputs), outputs.dtype))
    return mean_of(*loss_terms(kind, outputs, targets, weights, kept))


# A Variable is never read here, as that would end a plan. An op checks its values.


def _loss_mask(mask: Any, output_shape: Shape) -> Variable | Buffer:
    held = getattr(mask, "values", mask)  # As of an `nn.Mask`.
    real: Variable | Buffer
    if isinstance(held, Variable) and held.ndim:
        real = held if held.dtype == BOOL else converted(_in_range(_FLAGS, held), BOOL)
    else:
        real = mask_values(mask)
    if real.shape not in (output_shape[:1], output_shape[:3:2]):
        raise ShapeError(
            f"the mask for outputs {output_shape} must have shape {output_shape[:3:2]}, got "
            f"{real.shape}; a model called with return_mask=True gives that of its outputs"
        )
    return real


def _target_variable(kind: str, outputs: Variable, targets: Any, mask: Variable | None) -> Variable:
    labelled, wanted = takes_labels(kind, outputs.shape), _target_range(kind, outputs.shape)
    if not isinstance(targets, Variable):
        values = as_numbers(targets, "the targets")
        targets = Variable(values, dtype=values.dtype)
    elif not labelled:
        wanted = None  # They may have been computed, and may want a gradient.
    result: Variable = targets.reshape(checked_target_shape(kind, outputs.shape, targets.shape))
    if wanted:
        result = _in_range(wanted, result if mask is None else selected(result, mask, outputs.ndim))
    return converted(result, INT64 if labelled else outputs.dtype)


def _in_range(wanted: InRange, values: Variable) -> Variable:
    """A constant."""
    return Variable(call(wanted, values.data))


def _target_range(kind: str, output_shape: Shape) -> InRange | None:
    if takes_labels(kind, output_shape):
        classes = output_shape[1] if output_shape[1:] else 0
        labels = f"whole-number labels from 0 to {classes - 1}, as the output has {classes} classes"
        return InRange(0, classes - 1, True, f"{kind} wants {labels}")
    shares = InRange(0, 1, False, f"{kind} wants targets from 0 to 1")
    return shares if activation_of(kind, output_shape) else None


def checked_formula(name: Any, **options: Any) -> Formula:
    checks.choice("loss", name, kinds.LOSSES)
    for option, value in options.items():
        if option != _OPTIONS.get(name):
            known = repr(_OPTIONS[name]) if name in _OPTIONS else "none"
            raise ArgumentError(f"the loss {name!r} has no option {option!r}; it takes {known}")
        if option == "label_smoothing":
            options[option] = checks.number(option, value, 0, 1)
        else:
            options[option] = checks.number(option, value, 0)
            if not value:
                raise ArgumentError(f"{option} must be above 0, got {value!r}")
    return Formula(name, **options)


def takes_labels(name: str, output_shape: Shape) -> bool:
    """Whether the targets are class numbers, and so lack the outputs' axis 1."""
    return name == kinds.CROSS_ENTROPY or (name == kinds.DICE and output_shape[1:2] != (1,))


def activation_of(name: str, output_shape: Shape) -> str | None:
    """What turns the outputs into probabilities, for a classification loss."""
    if name == kinds.SOFT_CROSS_ENTROPY or takes_labels(name, output_shape):
        return "softmax"
    return None if name in (kinds.MSE, kinds.MAE, kinds.HUBER) else "sigmoid"


def activation_behind(y: Variable) -> str | None:
    """The softmax or the sigmoid that has made these values, as far as the tape shows."""
    edge = y.edge
    while isinstance(edge, Result) and isinstance(edge.node.op, _PASSING_OPS):
        edge = edge.node.edges[0]
    op = edge.node.op if isinstance(edge, Result) else None
    return type(op).__name__.lower() if isinstance(op, Softmax | Sigmoid) else None


def mean_of(total: Variable, count: Count) -> Variable:
    """With no elements it is zero."""
    if isinstance(count, int):
        return total / max(count, 1)
    return total / maximum(converted(count, total.dtype), 1)


def loss_terms(
    kind: Formula,
    outputs: Variable,
    targets: Variable,
    weights: Variable | None,
    mask: Variable | None,
) -> tuple[Variable, Count]:
    """The weighted sum of the loss elements, and their count, for targets that have been checked.

    `mask` is boolean, (batch, time) or (rows,). What it leaves out is in neither sum nor count.
    """
    if mask is not None:
        # Selected, since a weight of zero would let a NaN through.
        targets = selected(targets, mask, outputs.ndim)
        outputs = selected(outputs, mask, outputs.ndim)
    if kind.name in (kinds.DICE, kinds.BINARY_DICE):
        return _dice_terms(kind, outputs, targets, weights, mask)
    elements = targets.size
    if kind.name == kinds.SOFT_CROSS_ENTROPY:
        elements //= outputs.shape[1]
    if mask is not None:
        kept = converted(mask, outputs.dtype)
        weights = kept if weights is None else kept * _per_sample(weights, mask.ndim)
    return apply(LossSum(kind), outputs, targets, weights), _count(elements, mask)


def summed(
    values: Variable, weights: Variable | None, mask: Variable | None, output_ndim: int
) -> tuple[Variable, Count]:
    """The weighted sum of unreduced loss values, and their count."""
    if mask is not None:
        values = selected(values, mask, output_ndim)
    if weights is not None:
        values = values * _per_sample(weights, values.ndim)
    return values.sum(), _count(values.size, mask)


def selected(values: Variable, mask: Variable, output_ndim: int) -> Variable:
    """Zero where the mask is false."""
    kept = mask.reshape(mask_shape(mask.shape, values.shape, output_ndim))
    return converted(where(kept, values, 0), values.dtype)


def mask_shape(mask: Shape, values: Shape, output_ndim: int) -> Shape:
    """How a mask lies over values that are shaped like the outputs, or lack their axis 1."""
    shape = spread(mask, len(values), 1 if len(values) < output_ndim else 2)
    given = [n for n in shape if n != 1]
    if (
        len(shape) != len(values)
        or [m for m, n in zip(values, shape, strict=True) if n != 1] != given
    ):
        raise ShapeError(
            f"a mask of shape {mask} does not fit targets or loss values of shape {values}; "
            "they must keep the outputs' time axis"
        )
    return shape


def _per_sample(weights: Variable, ndim: int) -> Variable:
    return weights.reshape(spread(weights.shape, ndim))


def _count(elements: int, mask: Variable | None) -> Count:
    if mask is None:
        return elements
    each = elements // max(mask.size, 1)
    return converted(converted(mask, INT64).sum() * each, FLOAT64)


def _dice_terms(
    kind: Formula,
    logits: Variable,
    targets: Variable,
    weights: Variable | None,
    mask: Variable | None,
) -> tuple[Variable, Count]:
    if takes_labels(kind.name, logits.shape):
        found = softmax(logits)
        classes = np.arange(logits.shape[1]).reshape(-1, *(1,) * (logits.ndim - 2))
        labels = targets.reshape(len(targets), 1, *targets.shape[1:])
        targets = converted(labels == Variable(classes, dtype=INT64), logits.dtype)
    else:
        found = sigmoid(logits)
    if mask is not None:
        found, targets = (selected(values, mask, logits.ndim) for values in (found, targets))
        # A sample with no real step has no loss elements.
        mask = mask if mask.ndim == 1 else converted(mask, logits.dtype).sum(1) > 0
    space = tuple(range(2, logits.ndim))
    overlap, sizes = (found * targets).sum(space), (found + targets).sum(space)
    return summed(1 - (2 * overlap + kind.smooth) / (sizes + kind.smooth), weights, mask, 2)


def checked_targets(
    kind: str, output_shape: Shape, targets: Any, dtype: DType, mask: Buffer | None = None
) -> Buffer:
    """Targets in the shape and type that the loss op takes. Those that are masked become zero."""
    values = as_numbers(targets, "the targets")
    shape = checked_target_shape(kind, output_shape, values.shape)
    values = without_masked(values.reshape(shape), mask, len(output_shape))
    labelled = takes_labels(kind, output_shape)
    # Without a sign a negative label is huge, so one pass is enough.
    unsigned = values.view(np.uint64) if labelled and values.dtype == INT64 else None
    if unsigned is not None and unsigned.max(initial=0) < output_shape[1]:
        return values
    if wanted := _target_range(kind, output_shape):
        wanted.check(values)
    return values.astype(INT64 if labelled else dtype, copy=False)


def without_masked(values: Buffer, mask: Buffer | None, output_ndim: int) -> Buffer:
    if mask is None:
        return values
    kept = mask.reshape(mask_shape(mask.shape, values.shape, output_ndim))
    return np.where(kept, values, np.zeros((), values.dtype))


def checked_weights(weights: Any, count: int, dtype: DType) -> Buffer:
    values = as_numbers(weights, "the sample weights")
    _check_weights_shape(values.shape, count)
    if not np.isfinite(values).all():
        _WEIGHTS.check(values)
    return values.reshape(count).astype(dtype, copy=False)


def _check_weights_shape(shape: Shape, count: int) -> None:
    if shape not in ((count,), (count, 1)):
        raise ShapeError(f"expected one weight per sample, shape ({count},), got {shape}")


def same_but_for_one_channel(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal, or would be if one had not an axis 1 of extent 1."""
    short, long = sorted((first, second), key=len)
    return long in (short, (*short[:1], 1, *short[1:]))


def checked_target_shape(kind: str, output_shape: Shape, given: Shape) -> Shape:
    """The shape that the op takes."""
    if kind in (kinds.DICE, kinds.BINARY_DICE) and len(output_shape) < 2:
        raise ShapeError(f"{kind} wants logits (batch, channels, ...), got {output_shape}")
    if activation_of(kind, output_shape) == "softmax" and output_shape[1:2] < (2,):
        raise ShapeError(
            f"{kind} wants logits (batch, classes, ...) with at least 2 classes, got "
            f"{output_shape}; for a single logit use binary_cross_entropy"
        )
    labelled = takes_labels(kind, output_shape)
    wanted = output_shape[:1] + output_shape[2:] if labelled else output_shape
    if not same_but_for_one_channel(wanted, given):
        hint = ""
        if given == output_shape:
            other = kinds.BINARY_DICE if kind == kinds.DICE else kinds.SOFT_CROSS_ENTROPY
            hint = f"; give class numbers, not one-hot rows, or use {other}"
        raise ShapeError(
            f"{kind} wants targets of shape {wanted} for outputs {output_shape}, got {given}{hint}"
        )
    return wanted
