"""Losses. Lamella's own have rules for negative weights and for targets that PyTorch's lack."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lamella import ops
from lamella.aten.converters.comparisons import masked_fill
from lamella.aten.converters.functions import x_log_y
from lamella.aten.converters.views import reshaped, unsqueezed
from lamella.aten.formulas import evaluated, formula_op
from lamella.aten.table import converts, require
from lamella.aten.values import expanded, positions, promoted, require_floats, typed
from lamella.autograd.variable import Variable, apply
from lamella.core.array import Array
from lamella.core.composite import Composite
from lamella.core.dtypes import INT64, LARGEST_EXACT_IN_FLOAT32
from lamella.core.execute import call, cast
from lamella.core.op import Backward, Gradients
from lamella.primitives import expression as ex
from lamella.primitives.activation import Softplus
from lamella.primitives.derivative import defined
from lamella.primitives.elementwise import Add
from lamella.primitives.expression import Term
from lamella.primitives.gather import Gather, Role
from lamella.primitives.ranges import InRange
from lamella.primitives.softmax import LogSoftmax, LogSoftmaxGradient

_NONE, _MEAN, _SUM = range(3)
_PROBABILITIES = InRange(0, 1, False, "binary cross-entropy takes inputs and targets from 0 to 1")


def _reduced(losses: Variable, reduction: int) -> Variable:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


def _squared_error(x: Term, target: Term) -> Term:
    return defined(
        (x - target) * (x - target),
        [x, target],
        lambda n, d, y, *pair: d * (pair[n] - pair[1 - n]) * 2,
    )


def _absolute_error(x: Term, target: Term) -> Term:
    return abs(x - target)


def _huber(x: Term, target: Term, delta: float) -> Term:
    size = abs(x - target)
    return ex.where(size < delta, size * size * 0.5, (size - delta / 2) * delta)


def _smooth_absolute_error(x: Term, target: Term, beta: float) -> Term:
    return _huber(x, target, beta) / beta if beta else abs(x - target)


def _divergence(x: Term, target: Term, logarithmic: float) -> Term:
    return ex.exp(target) * (target - x) if logarithmic else x_log_y(target, target) - target * x


def _soft_margin(x: Term, target: Term) -> Term:
    return Softplus()(-target * x)


def _elementwise(
    formula: Callable[..., Term], x: Variable, target: Variable, reduction: int, *settings: float
) -> Variable:
    x, target = promoted(x, target)
    require_floats(x)
    return _reduced(evaluated(formula, x, target, *settings), reduction)


_FORMULAS: dict[str, Callable[..., Term]] = {
    "mse_loss": _squared_error,
    "l1_loss": _absolute_error,
    "kl_div": _divergence,
    "soft_margin_loss": _soft_margin,
    "huber_loss": _huber,
    "smooth_l1_loss": _smooth_absolute_error,
}
for _name, _formula in _FORMULAS.items():
    converts(_name)(partial(_elementwise, _formula))


def _binary_entropy(p: Term, target: Term) -> Term:
    """With PyTorch's floors under the logarithms and under the slope's divisor."""

    def changed(slot: int, change: Term, y: Term, p: Term, target: Term) -> Term:
        if slot:
            return change * (ex.log1p(-p) - ex.log(p))
        return change * (p - target) / ex.maximum(p * (1 - p), 1e-12)

    value = (target - 1) * ex.maximum(ex.log1p(-p), -100) - target * ex.maximum(ex.log(p), -100)
    return defined(value, [p, target], changed)


@converts("binary_cross_entropy")
def _binary(p: Variable, target: Variable, weight: Variable | None, reduction: int) -> Variable:
    require_floats(p, target, weight)
    for x in (p, target):
        call(_PROBABILITIES, x.data)
    losses = evaluated(_binary_entropy, p, target)
    return _reduced(losses if weight is None else losses * weight, reduction)


def _binary_entropy_of_logit(x: Term, target: Term, positive: Term | float) -> Term:
    return (1 - target) * x + (1 + (positive - 1) * target) * Softplus()(-x)


@converts("binary_cross_entropy_with_logits")
def _binary_from_logits(
    x: Variable, target: Variable, weight: Variable | None, positive: Any, reduction: int
) -> Variable:
    require_floats(x, target, weight, positive)
    losses = evaluated(_binary_entropy_of_logit, x, target, 1 if positive is None else positive)
    return _reduced(losses if weight is None else losses * weight, reduction)


def _at_labels(ndim: int) -> Gather:
    return Gather.along_axis(ndim, 1, Role.POSITION)


def _label_slope(grad: Term, logarithm: Term, label: Term, position: Term) -> Term:
    return grad * ((label == position).astype(grad.dtype) - ex.exp(logarithm))


class _LogProbabilities(Composite):
    """(logits, labels): the log-softmax at the labels, and all of it. Backward is a single pass."""

    needs_inputs = {0: (1,)}
    needs_outputs = (1,)
    closed_gradient = True

    def expand(self, x: Array, labels: Array) -> Sequence[Array]:
        logarithms = call(LogSoftmax(1), x)
        return [call(_at_labels(x.ndim), logarithms, labels), logarithms]

    def gradient(self, step: Backward) -> Gradients:
        (of_label, of_all), logarithms, parts = step.grads, step.outputs[1], []
        if of_label is not None:
            classes = logarithms.shape[1]
            exact = logarithms.dtype if classes <= LARGEST_EXACT_IN_FLOAT32 else INT64
            places = cast(step.inputs[1], exact), positions(classes, 1, logarithms.ndim, exact).data
            parts.append(call(formula_op(_label_slope, 4, ()), of_label, logarithms, *places))
        if of_all is not None:
            parts.append(call(LogSoftmaxGradient(1), of_all, logarithms))
        return [call(Add(), *parts) if len(parts) > 1 else parts[0]]


def _per_class(weights: Variable, ndim: int) -> Variable:
    return weights.reshape(-1, *[1] * (ndim - 2))


def _labelled(
    from_logits: bool,
    x: Variable,
    labels: Variable,
    weights: Variable | None,
    reduction: int,
    ignored: int,
    smoothing: float = 0.0,
) -> list[Any]:
    """The loss, and the total weight of the labels."""
    require_floats(x, weights)
    require(labels.dtype.kind in "iu", "the labels are no integers")
    shape = labels.shape if x.ndim > 1 else ()
    x = x if x.ndim > 1 else unsqueezed(x, 0)
    require(x.ndim == 2 or shape == (x.shape[0], *x.shape[2:]), "the labels do not fit the input")
    labels = typed(labels, INT64).reshape(x.shape[0], 1, *x.shape[2:])
    skipped = labels == ignored
    labels = masked_fill(labels, skipped, 0)
    if from_logits:
        own, logarithms = expanded(_LogProbabilities(), x, labels)
    else:
        own, logarithms = apply(_at_labels(x.ndim), x, labels), x
    if weights is None:
        shares = typed(~skipped, x.dtype)
    else:
        found = apply(Gather.of_rows(1, x.ndim, Role.POSITION), weights, labels)
        shares, own = masked_fill(found, skipped, 0), own * found
        logarithms = logarithms * _per_class(weights, x.ndim) if smoothing else logarithms
    if smoothing:
        own = own * (1 - smoothing) + logarithms.mean(1, keepdims=True) * smoothing
    losses, total = masked_fill(-own, skipped, 0), shares.sum()
    if reduction == _NONE:
        return [reshaped(losses, shape)]
    return [losses.sum() / total if reduction == _MEAN else losses.sum(), total]


converts("nll_loss", "nll_loss_nd", "nll_loss2d", "nll_loss_forward", "nll_loss2d_forward")(
    partial(_labelled, False)
)


@converts("cross_entropy_loss")
def _cross_entropy(x: Variable, target: Variable, weights: Variable | None, *rest: Any) -> Any:
    if target.dtype.kind != "f":
        return _labelled(True, x, target, weights, *rest)
    require_floats(x, target, weights)
    require(x.shape == target.shape and x.size, "the probabilities do not fit the input")
    reduction, _, smoothing = rest
    axis = min(x.ndim - 1, 1)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / x.shape[axis]
    terms = ops.log_softmax(x, axis) * target
    terms = terms if weights is None else terms * _per_class(weights, x.ndim)
    return _reduced(-terms.sum(axis), reduction)
