"""The losses as functions, which check their arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.autograd.tape import Result
from lamella.autograd.variable import Variable, as_variable, converted
from lamella.core import checks
from lamella.core.dtypes import BOOL, INT64, Buffer, Shape, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.execute import call
from lamella.core.op import Copy
from lamella.ops import loss_targets
from lamella.ops.arrays import as_float
from lamella.ops.loss_targets import activation_of, cells_of, takes_labels
from lamella.ops.loss_terms import loss_terms, mean_of, selected
from lamella.ops.masks import mask_values
from lamella.primitives import dropout, gather, movement, pool, resample, steps
from lamella.primitives import loss as kinds
from lamella.primitives.activation import Sigmoid
from lamella.primitives.loss import Formula
from lamella.primitives.ranges import InRange
from lamella.primitives.softmax import Softmax

ClassWeights = Sequence[float] | None

# These make probabilities of probabilities.
_PASSING_OPS = (
    *(Copy, movement.Reshape, movement.Transpose, movement.Slice, gather.Gather),
    *(dropout.Dropout, pool.MaxPool, pool.AvgPool, resample.Resample, steps.TakeSteps),
)
_FLAGS = InRange(0, 1, True, "a mask holds 1 or True for a real step and 0 or False for padding")
_OF_CLASSES = ("ignore", "class_weights")
# As in MONAI and nnU-Net.
_SMOOTH_WITH_CROSS_ENTROPY = 1e-5
_OF_DICE = ("smooth", "batch", "logarithmic", *_OF_CLASSES)
_OPTIONS = {
    kinds.CROSS_ENTROPY: ("label_smoothing", *_OF_CLASSES),
    kinds.SOFT_CROSS_ENTROPY: _OF_CLASSES,
    kinds.BINARY_CROSS_ENTROPY: _OF_CLASSES,
    kinds.MSE: ("ignore",),
    kinds.MAE: ("ignore",),
    kinds.HUBER: ("delta", "ignore"),
    kinds.DICE: (*_OF_DICE, "background"),
    kinds.BINARY_DICE: _OF_DICE,
    kinds.DICE_CROSS_ENTROPY: (*_OF_DICE, "background", "label_smoothing"),
}


def cross_entropy(
    logits: Any,
    labels: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    label_smoothing: float = 0,
    ignore: float | None = None,
    class_weights: ClassWeights = None,
) -> Variable:
    """The mean of -log softmax(logits)[label], for (batch, classes, *space) and (batch, *space).

    With `weights` for each sample or cell, which may be negative, each loss is
    sum(weight * element) / count. Where `mask`, (batch, time) or (batch, *space), is false or the
    label is `ignore`, a cell is in neither the sum nor the count. `class_weights` scale both.
    `label_smoothing` is the share of the label's probability that is spread over all classes.
    """
    options = {"label_smoothing": label_smoothing, "ignore": ignore, "class_weights": class_weights}
    kind = checked_formula(kinds.CROSS_ENTROPY, **options)
    return checked_loss(kind, logits, labels, weights, mask)


def soft_cross_entropy(
    logits: Any,
    probabilities: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    class_weights: ClassWeights = None,
) -> Variable:
    """The mean of -sum(probabilities * log softmax(logits)), with the classes on axis 1 of both."""
    kind = checked_formula(kinds.SOFT_CROSS_ENTROPY, class_weights=class_weights)
    return checked_loss(kind, logits, probabilities, weights, mask)


def binary_cross_entropy(
    logits: Any,
    targets: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    ignore: float | None = None,
    class_weights: ClassWeights = None,
) -> Variable:
    """The mean cross-entropy of sigmoid(logits) against targets from 0 to 1.

    `class_weights` has a factor for each channel, or for a single logit the weights of 0 and 1.
    """
    kind = checked_formula(kinds.BINARY_CROSS_ENTROPY, ignore=ignore, class_weights=class_weights)
    return checked_loss(kind, logits, targets, weights, mask)


def mse(outputs: Any, targets: Any, *, weights: Any = None, mask: Any = None) -> Variable:
    """The mean squared difference. Targets (batch,) match outputs (batch, 1); none is broadcast."""
    return checked_loss(Formula(kinds.MSE), outputs, targets, weights, mask)


def mae(outputs: Any, targets: Any, *, weights: Any = None, mask: Any = None) -> Variable:
    """The mean absolute difference, whose slope at 0 is 0."""
    return checked_loss(Formula(kinds.MAE), outputs, targets, weights, mask)


def huber(
    outputs: Any, targets: Any, *, weights: Any = None, mask: Any = None, delta: float = 1
) -> Variable:
    """The mean of d**2 / 2 for differences up to `delta`, and delta * (|d| - delta / 2) beyond."""
    return checked_loss(checked_formula(kinds.HUBER, delta=delta), outputs, targets, weights, mask)


def dice(
    logits: Any,
    targets: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    smooth: float = 1,
    background: bool = True,
    batch: bool = False,
    logarithmic: bool = False,
    ignore: float | None = None,
    class_weights: ClassWeights = None,
) -> Variable:
    """The mean over samples and classes of 1 - (2 sum(p t) + smooth) / (sum(p + t) + smooth).

    With one channel, p is its sigmoid and the targets run from 0 to 1. With more, p is their
    softmax and the targets are labels (batch, *space). Without `background`, class 0 is left out
    of the mean. With `batch`, the sums run over all samples. `class_weights` multiply the terms.
    With `logarithmic`, the term of a class that occurs is minus the logarithm of the fraction.
    """
    options = {"smooth": smooth, "background": background, "batch": batch, "ignore": ignore}
    kind = checked_formula(
        kinds.DICE, **options, logarithmic=logarithmic, class_weights=class_weights
    )
    return checked_loss(kind, logits, targets, weights, mask)


def binary_dice(
    logits: Any,
    targets: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    smooth: float = 1,
    batch: bool = False,
    logarithmic: bool = False,
    ignore: float | None = None,
    class_weights: ClassWeights = None,
) -> Variable:
    """`dice` with a sigmoid on each channel, for regions that may overlap."""
    options = {"smooth": smooth, "batch": batch, "ignore": ignore, "class_weights": class_weights}
    kind = checked_formula(kinds.BINARY_DICE, **options, logarithmic=logarithmic)
    return checked_loss(kind, logits, targets, weights, mask)


def dice_cross_entropy(
    logits: Any,
    targets: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    smooth: float = _SMOOTH_WITH_CROSS_ENTROPY,
    background: bool = True,
    batch: bool = False,
    logarithmic: bool = False,
    label_smoothing: float = 0,
    ignore: float | None = None,
    class_weights: ClassWeights = None,
) -> Variable:
    """`dice` plus `cross_entropy`, or with one channel plus `binary_cross_entropy`."""
    options = {"smooth": smooth, "background": background, "batch": batch, "ignore": ignore}
    kind = checked_formula(
        kinds.DICE_CROSS_ENTROPY,
        **options,
        logarithmic=logarithmic,
        label_smoothing=label_smoothing,
        class_weights=class_weights,
    )
    return checked_loss(kind, logits, targets, weights, mask)


def checked_loss(kind: Formula, outputs: Any, targets: Any, weights: Any, mask: Any) -> Variable:
    outputs = as_float(outputs)
    shape, activation = outputs.shape, activation_of(kind.name, outputs.shape)
    if (made := activation_behind(outputs)) and made == activation:
        raise ArgumentError(
            f"{kind.name} takes logits, but these values come from a {made}, so probabilities "
            f"would be made twice; give it what the {made} was given"
        )
    real = None if mask is None else _loss_mask(mask, shape, activation == "softmax")
    if not isinstance(targets, Variable):
        targets = as_numbers(targets, "the targets")
    if kind.ignore is not None:
        loss_targets.checked_target_shape(kind.name, shape, targets.shape)
        known = known_targets(targets, kind.ignore, shape, activation == "softmax")
        if real is not None and isinstance(known, Variable) != isinstance(real, Variable):
            known, real = as_variable(known, BOOL), as_variable(real, BOOL)
        real = loss_targets.product_of(real, known, len(shape))
    kept = None if real is None else as_variable(real, BOOL)
    if isinstance(targets, Variable) or isinstance(real, Variable):
        targets = _target_variable(kind.name, outputs, targets, kept)
    else:
        values = loss_targets.checked_targets(kind.name, shape, targets, outputs.dtype, real)
        targets = Variable(values, dtype=values.dtype)
    if weights is not None:
        if not outputs.ndim:
            raise ShapeError("sample weights need outputs with a batch axis")
        if isinstance(weights, Variable):
            form = loss_targets.checked_weights_shape(weights.shape, shape)
            weights = converted(_in_range(loss_targets.WEIGHTS, weights), outputs.dtype)
            weights = weights.reshape(form)
        else:
            weights = as_variable(loss_targets.checked_weights(weights, shape, outputs.dtype))
    first, *others = (mean_of(*term) for term in loss_terms(kind, outputs, targets, weights, kept))
    return sum(others, first)


def known_targets(targets: Any, ignore: float, output_shape: Shape, exclusive: bool) -> Any:
    """The mask of the targets that are not `ignore`. `exclusive` channels are known together."""
    known = targets == targets if math.isnan(ignore) else targets != ignore
    known = known.reshape(loss_targets.known_shape(output_shape, targets.shape))
    if exclusive and known.ndim == len(output_shape):
        return (~known).sum(1) == 0
    return known


# A Variable is never read here, as that would end a plan. An op checks its values.


def _loss_mask(mask: Any, output_shape: Shape, exclusive: bool) -> Variable | Buffer:
    held = getattr(mask, "values", mask)  # As of an `nn.Mask`.
    real: Variable | Buffer
    if isinstance(held, Variable) and held.ndim:
        real = held if held.dtype == BOOL else converted(_in_range(_FLAGS, held), BOOL)
    else:
        real = mask_values(mask)
    cells = cells_of(output_shape)
    if len(cells) > 1 and real.shape == (cells[0], 1, *cells[1:]):
        real = real.reshape(cells)
    if real.shape not in (cells[:1], cells[:2], cells, cells if exclusive else output_shape):
        each_cell = f", or {cells} for each cell" if len(cells) > 2 else ""
        raise ShapeError(
            f"the mask for outputs {output_shape} must have shape {cells[:2]}{each_cell}, got "
            f"{real.shape}; a model called with return_mask=True gives that of its outputs"
        )
    return real


def _target_variable(kind: str, outputs: Variable, targets: Any, mask: Variable | None) -> Variable:
    labelled, wanted = (
        takes_labels(kind, outputs.shape),
        loss_targets.target_range(kind, outputs.shape),
    )
    if not isinstance(targets, Variable):
        values = as_numbers(targets, "the targets")
        targets = Variable(values, dtype=values.dtype)
    elif not labelled:
        wanted = None  # They may have been computed, and may want a gradient.
    result: Variable = targets.reshape(
        loss_targets.checked_target_shape(kind, outputs.shape, targets.shape)
    )
    if wanted:
        result = _in_range(wanted, result if mask is None else selected(result, mask, outputs.ndim))
    return converted(result, INT64 if labelled else outputs.dtype)


def _in_range(wanted: InRange, values: Variable) -> Variable:
    """A constant."""
    return Variable(call(wanted, values.data))


def checked_formula(name: Any, **options: Any) -> Formula:
    checks.choice("loss", name, kinds.LOSSES)
    for option in options:
        if option not in _OPTIONS[name]:
            known = ", ".join(map(repr, _OPTIONS[name]))
            raise ArgumentError(f"the loss {name!r} has no option {option!r}; it takes {known}")
    if name == kinds.DICE_CROSS_ENTROPY:
        options.setdefault("smooth", _SMOOTH_WITH_CROSS_ENTROPY)
    formula = Formula(name, **{key: checked_option(key, value) for key, value in options.items()})
    if name in kinds.REGRESSIONS and not (formula.ignore is None or math.isnan(formula.ignore)):
        raise ArgumentError(
            f"{name} can ignore only NaN, got {formula.ignore}; set the unknown targets to NaN"
        )
    return formula


def checked_option(option: str, value: Any) -> Any:
    """As plain Python, by which a checkpoint knows the loss again."""
    if option == "ignore":
        if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
            return None if value is None else math.nan
        number = checks.number(option, value, -(2**53), 2**53)
        return int(number) if number.is_integer() else number
    if option == "class_weights":
        values = as_numbers(() if value is None else value, option)
        if values.ndim != 1:
            raise ArgumentTypeError(f"class_weights is a list with one for each class, got {value}")
        if value is not None and not values.any():
            raise ArgumentError(f"some of the class_weights must be above 0, got {value}")
        return tuple(checks.number("a class weight", item, 0) for item in values.tolist())
    if option in ("background", "batch", "logarithmic"):
        return checks.flag(option, value)
    if option == "label_smoothing":
        return checks.number(option, value, 0, 1)
    if not (number := checks.number(option, value, 0)):
        raise ArgumentError(f"{option} must be above 0, got {value!r}")
    return number


def activation_behind(y: Variable) -> str | None:
    """The softmax or the sigmoid that has made these values, as far as the tape shows."""
    edge = y.edge
    while isinstance(edge, Result) and isinstance(edge.node.op, _PASSING_OPS):
        edge = edge.node.edges[0]
    op = edge.node.op if isinstance(edge, Result) else None
    return type(op).__name__.lower() if isinstance(op, Softmax | Sigmoid) else None
