"""A loss as sums and the counts that they are divided by, for targets that have been checked.

Kept apart, those add up over the parts of a batch. Most losses have one such term.
"""

import numpy as np

from lamella.autograd.variable import Variable, apply, apply_expansion, converted
from lamella.core.devices import CPU
from lamella.core.dtypes import FLOAT64, INT64, Buffer, Shape
from lamella.core.errors import ShapeError
from lamella.core.execute import device_for
from lamella.ops.activations import sigmoid
from lamella.ops.arrays import broadcast_to, log, where
from lamella.ops.loss_targets import mask_shape, product_of, takes_labels
from lamella.primitives import loss as kinds
from lamella.primitives.class_sums import ACTUAL, OVERLAP, PREDICTED, SURPRISE, ClassSums
from lamella.primitives.loss import Formula, LossSum, spread

#: The number of loss elements, or their classes' weights. A Variable is in float64.
Count = int | Variable
Term = tuple[Variable, Count]

# These are divided by the sum of their labels' class weights.
_WEIGHED_MEANS = (kinds.CROSS_ENTROPY, kinds.BINARY_CROSS_ENTROPY, kinds.DICE_CROSS_ENTROPY)


def loss_terms(
    kind: Formula,
    outputs: Variable,
    targets: Variable,
    weights: Variable | None,
    mask: Variable | None,
) -> list[Term]:
    """`mask` is boolean. What it leaves out is in neither sum nor count, and may hold anything."""
    check_class_weights(kind, outputs.shape)
    if kind.name not in kinds.OVERLAPS:
        return [_elementwise(kind, kind.name, outputs, targets, weights, mask)]
    per_cell = weights if weights is not None and weights.ndim > 1 else None
    labelled = takes_labels(kind.name, outputs.shape)
    sums = (_softmax_sums if labelled else _sigmoid_sums)(outputs, targets, per_cell, mask)
    terms = [_dice(kind, sums, weights if per_cell is None else None, mask, outputs.ndim)]
    if kind.name != kinds.DICE_CROSS_ENTROPY:
        return terms
    if not labelled or weights is not None or kind.label_smoothing:
        name = kinds.CROSS_ENTROPY if labelled else kinds.BINARY_CROSS_ENTROPY
        return [*terms, _elementwise(kind, name, outputs, targets, weights, mask)]
    factors = _table(kind, outputs) if kind.class_weights else 1
    count = converted((sums[ACTUAL].detach() * factors).sum(), FLOAT64)
    return [*terms, ((sums[SURPRISE] * factors).sum(), count)]


def tallies(kind: Formula | None, targets: Buffer, mask: Buffer | None) -> list[Buffer]:
    """For each term, what each sample adds to its count, up to a factor. No net is needed for it.

    They add up over the parts of a sample. For Dice, all that are not zero count alike.
    """
    if kind is None:  # A function's targets may have any shape.
        cells = np.ones(len(targets)) if mask is None else mask.reshape(len(mask), -1).sum(1)
        return [np.asarray(cells, FLOAT64)]
    labelled = targets.dtype.kind != "f"
    kept = np.ones((), bool)
    if mask is not None:
        kept = mask.reshape(mask_shape(mask.shape, targets.shape, targets.ndim + labelled))
    kept, inner = np.broadcast_to(kept, targets.shape), tuple(range(1, targets.ndim))
    first = kept.sum(inner[kind.name == kinds.BINARY_DICE :], FLOAT64)
    weighed, table = first, np.array(kind.class_weights)
    if kind.name in _WEIGHED_MEANS and len(table) and (labelled or targets.shape[1:2] <= (1,)):
        weights = table[targets] if labelled else table[0] + (table[1] - table[0]) * targets
        weighed = (weights * kept).sum(inner)
    return [first, weighed] if kind.name == kinds.DICE_CROSS_ENTROPY else [weighed]


def check_class_weights(kind: Formula, output_shape: Shape) -> None:
    channels = output_shape[1] if output_shape[1:] else 1
    classes = channels if kind.name in (kinds.DICE, kinds.BINARY_DICE) else max(channels, 2)
    if kind.class_weights and len(kind.class_weights) != classes:
        raise ShapeError(
            f"{kind.name} wants {classes} class_weights for outputs of shape {output_shape}, "
            f"got {len(kind.class_weights)}"
        )


def mean_of(total: Variable, count: Count) -> Variable:
    """With no elements it is zero."""
    if isinstance(count, int):
        return total / max(count, 1)
    count = converted(count, total.dtype)
    return total / where(count > 0, count, 1)


def summed(
    values: Variable, weights: Variable | None, mask: Variable | None, output_ndim: int
) -> Term:
    """The weighted sum of unreduced loss values, and their count."""
    if mask is not None:
        if values.ndim < mask.ndim == output_ndim:  # A loss has summed over the channels.
            mask = converted(mask, INT64).sum(1) > 0
        values = selected(values, mask, output_ndim)
    if weights is not None:
        values = values * weights.reshape(mask_shape(weights.shape, values.shape, output_ndim))
    return values.sum(), _count(values.size, mask)


def selected(values: Variable, mask: Variable, output_ndim: int) -> Variable:
    """Zero where the mask is false."""
    kept = mask.reshape(mask_shape(mask.shape, values.shape, output_ndim))
    return converted(where(kept, values, 0), values.dtype)


def _count(elements: int, mask: Variable | None) -> Count:
    if mask is None:
        return elements
    each = elements // max(mask.size, 1)
    return converted(converted(mask, INT64).sum() * each, FLOAT64)


def _table(kind: Formula, outputs: Variable, ndim: int = 1) -> Variable:
    """The class weights, with so many axes, of which they lie along the first."""
    values = np.reshape(kind.class_weights, (-1, *(1,) * (ndim - 1)))
    return Variable(values, dtype=outputs.dtype)


def _elementwise(
    kind: Formula,
    name: str,
    outputs: Variable,
    targets: Variable,
    weights: Variable | None,
    mask: Variable | None,
) -> Term:
    ndim, kept = outputs.ndim, None
    if mask is not None:
        # Selected, since a weight of zero would let a NaN through.
        targets, outputs = selected(targets, mask, ndim), selected(outputs, mask, ndim)
        kept = converted(mask, outputs.dtype)
    elements = targets.size // (outputs.shape[1] if name == kinds.SOFT_CROSS_ENTROPY else 1)
    count, smoothing = _count(elements, mask), kind.label_smoothing
    if kind.class_weights and name == kinds.SOFT_CROSS_ENTROPY:
        targets = targets * _table(kind, outputs, ndim - 1)
    elif kind.class_weights and name == kinds.BINARY_CROSS_ENTROPY and outputs.shape[1:2] > (1,):
        kept = product_of(kept, broadcast_to(_table(kind, outputs, ndim - 1), outputs.shape), ndim)
    elif kind.class_weights:
        own, (first, second, *_) = kept, kind.class_weights
        if name == kinds.CROSS_ENTROPY:
            kept = product_of(own, _table(kind, outputs)[targets], ndim)
        else:
            kept = product_of(own, first + (second - first) * targets.detach(), ndim)
        count = converted(kept.sum(), FLOAT64)
        if smoothing:  # What is spread over the classes counts with each one's weight.
            targets = _smoothed(targets, smoothing, outputs) * _table(kind, outputs, ndim - 1)
            name, smoothing, kept = kinds.SOFT_CROSS_ENTROPY, 0, own
    loss = LossSum(Formula(name, kind.delta, smoothing))
    return apply(loss, outputs, targets, product_of(weights, kept, ndim)), count


def _smoothed(labels: Variable, share: float, outputs: Variable) -> Variable:
    classes = np.arange(outputs.shape[1]).reshape(-1, *(1,) * (outputs.ndim - 2))
    members = labels.reshape(len(labels), 1, *labels.shape[1:]) == Variable(classes, dtype=INT64)
    return converted(members, outputs.dtype) * (1 - share) + share / len(classes)


def _softmax_sums(
    logits: Variable, labels: Variable, weights: Variable | None, mask: Variable | None
) -> list[Variable]:
    """The sums of `ClassSums`, each (batch, classes)."""
    if mask is not None:
        kept = converted(mask, logits.dtype).reshape(spread(mask.shape, labels.ndim, 1))
        weights = kept if weights is None else kept * weights
        weights = weights if weights.shape == labels.shape else broadcast_to(weights, labels.shape)
    # A GPU has no kernel for it, but has those of its expansion.
    run = apply if device_for([logits.data]) == CPU else apply_expansion
    sums = run(ClassSums(), logits, labels, weights)
    return [sums[:, row] for row in (OVERLAP, PREDICTED, ACTUAL, SURPRISE)]


def _sigmoid_sums(
    logits: Variable, targets: Variable, weights: Variable | None, mask: Variable | None
) -> list[Variable]:
    if mask is None:
        found = sigmoid(logits)
    else:
        found = selected(sigmoid(selected(logits, mask, logits.ndim)), mask, logits.ndim)
        targets = selected(targets, mask, logits.ndim)
    terms = (product_of(weights, term, logits.ndim) for term in (found * targets, found, targets))
    return [term.sum(tuple(range(2, logits.ndim))) for term in terms]


def _dice(
    kind: Formula,
    sums: list[Variable],
    weights: Variable | None,
    mask: Variable | None,
    output_ndim: int,
) -> Term:
    """An element for each sample and class. `weights` are those of whole samples."""
    overlap, predicted, actual = sums[OVERLAP], sums[PREDICTED], sums[ACTUAL]
    shape = overlap.shape
    if kind.batch:
        overlap, predicted, actual = (
            product_of(weights, x, 2).sum(0, keepdims=True) for x in (overlap, predicted, actual)
        )
        weights = None
    scores = (2 * overlap + kind.smooth) / (predicted + actual + kind.smooth)
    values = where(actual > 0, -log(scores), 1 - scores) if kind.logarithmic else 1 - scores
    values = broadcast_to(values, shape)
    if len(kind.class_weights) == shape[1]:
        values = values * _table(kind, values)
    if mask is not None and mask.ndim > 1:  # A sample with no real cell has no loss elements.
        space = tuple(range(1 + (mask.ndim == output_ndim), mask.ndim))
        mask = converted(mask, values.dtype).sum(space) > 0
    if not kind.background and shape[1] > 1:
        values = values[:, 1:]
    return summed(values, weights, mask, 2)
