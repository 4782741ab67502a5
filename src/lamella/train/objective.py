"""The loss of one model output: how its targets are checked, and how it is computed."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, converted
from lamella.core import checks
from lamella.core.dtypes import FLOAT32, FLOAT64, INT64, Buffer, Shape, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.spelling import suggest
from lamella.nn import Layer
from lamella.nn.interface import by_name
from lamella.ops import losses
from lamella.ops.arrays import as_floats
from lamella.ops.losses import Count
from lamella.primitives.loss import BINARY_DICE, DICE, HUBER, LOSSES, MAE, MSE, Formula

Loss = str | Callable[..., Variable]

REGRESSIONS = (MSE, MAE, HUBER)
#: Each of these counts once for a sample, however many cells that has.
OVERLAPS = (DICE, BINARY_DICE)


class Objective:
    """A named loss with its options, as in `Objective("huber", delta=0.5)`.

    It also stands for a function of (outputs, targets), or of the outputs alone. That returns
    unreduced values, or a scalar, which is taken for the mean over the batch.
    """

    def __init__(self, loss: Loss, **options: float) -> None:
        self.loss_options = options
        self.loss_function: Formula | Callable[..., Variable]
        if name_of(loss) in LOSSES and loss is getattr(losses, name_of(loss), None):
            loss = name_of(loss)  # By its name it can take weights and masks.
        if not callable(loss):
            self.loss_function = losses.checked_formula(loss, **options)
        elif options:
            raise ArgumentError(f"only a loss given by name takes options, got {options}")
        elif isinstance(loss, Objective):
            self.loss_function, self.loss_options = loss.loss_function, loss.loss_options
        else:
            self.loss_function = loss
        #: The name of the loss, or None for a function.
        self.kind = self.loss_function.name if isinstance(self.loss_function, Formula) else None
        self.loss_name = self.kind or name_of(self.loss_function)
        self.plannable = bool(self.kind or getattr(self.loss_function, "plannable", False))
        self.needs_targets = bool(self.kind) or not takes(self.loss_function, 1)
        self._takes_targets = self.needs_targets or takes(self.loss_function, 2)
        #: Its factor in the sum over the outputs, which `objectives_for` sets.
        self.loss_weight = 1.0

    def activation_for(self, output_shape: Shape) -> str | None:
        """What turns a batch of logits into probabilities, for a classification loss."""
        return None if self.kind is None else losses.activation_of(self.kind, output_shape)

    def checked_targets(
        self, targets: Any, output_shape: Shape, mask: Buffer | None = None
    ) -> Buffer:
        """Unrounded. Masked targets may hold anything, and become zero."""
        values = as_numbers(targets, "the targets")
        dtype = FLOAT32 if np.can_cast(values.dtype, FLOAT32) else FLOAT64
        if self.kind is not None:
            return losses.checked_targets(self.kind, output_shape, values, dtype, mask)
        if values.shape[:1] != output_shape[:1]:
            raise ShapeError(f"{output_shape[0]} samples came with targets of shape {values.shape}")
        if are_absent(values.shape):
            return values
        if losses.same_but_for_one_channel(output_shape, values.shape):
            values = values.reshape(output_shape)
        values = losses.without_masked(values, mask, len(output_shape))
        return values.astype(dtype if values.dtype.kind == "f" else values.dtype.newbyteorder("="))

    def __call__(
        self,
        outputs: Variable,
        targets: Variable,
        weights: Variable | None,
        mask: Variable | None = None,
    ) -> Variable:
        """sum(weight * element) / count, over the elements that the mask keeps."""
        return self.loss_and_count(outputs, targets, weights, mask)[0]

    def loss_and_count(
        self,
        outputs: Variable,
        targets: Variable,
        weights: Variable | None,
        mask: Variable | None = None,
    ) -> tuple[Variable, Count]:
        """The loss, and the count of its elements, by which batches are weighed together."""
        if isinstance(self.loss_function, Formula):
            if targets.dtype.kind != "f":
                outputs, weights = as_floats(outputs, weights)
            else:  # A layer with float64 weights of its own widens the outputs.
                outputs, targets, weights = as_floats(outputs, targets, weights)
            total, count = losses.loss_terms(self.loss_function, outputs, targets, weights, mask)
        else:
            if mask is not None:  # The function's gradient may be NaN on the padding.
                outputs = losses.selected(outputs, mask, outputs.ndim)
            if targets.dtype.kind in "iu":  # In uint8, 2 * targets - 1 would wrap round.
                targets = converted(targets, INT64)
            alone = not self._takes_targets or are_absent(targets.shape)
            values = self.loss_function(outputs) if alone else self.loss_function(outputs, targets)
            if isinstance(values, Variable) and not values.ndim:
                self._check_may_be_scalar(weights, mask)
                return values, len(outputs)
            if not isinstance(values, Variable) or values.shape[:1] != outputs.shape[:1]:
                raise ShapeError(
                    "a loss function must return a Variable: a scalar, or unreduced values with "
                    f"the batch ({len(outputs)}) on axis 0; got {values!r}"
                )
            total, count = losses.summed(values, weights, mask, outputs.ndim)
        return losses.mean_of(total, count), count

    def _check_may_be_scalar(self, weights: Variable | None, mask: Variable | None) -> None:
        if weights is not None or mask is not None:
            what = "a mask" if weights is None else "sample weights"
            raise ArgumentError(
                f"the loss {self.loss_name} returns one number for the batch, to which {what} "
                "cannot be applied; leave out its mean or sum, and return unreduced values"
            )

    def __repr__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.loss_options.items())
        text = f"{self.loss_name}({options})" if options else self.loss_name
        return text if self.loss_weight == 1 else f"{self.loss_weight} * {text}"


def objectives_for(
    names: Sequence[str], loss: Loss | Mapping[str, Loss], weights: Mapping[str, float] | None
) -> list[Objective]:
    """One for each of these outputs, from the Trainer's `loss` and `loss_weights`."""
    each = by_name("loss", names, loss) if isinstance(loss, Mapping) else [loss] * len(names)
    objectives = dict(zip(names, map(Objective, each), strict=True))
    if not isinstance(weights, Mapping | None):
        raise ArgumentTypeError(
            f"loss_weights takes a dict by output, such as {{{names[0]!r}: 0.3}}, got {weights!r}"
        )
    for name, weight in (weights or {}).items():
        if name not in objectives:
            raise ArgumentError(
                f"loss_weights names no output {name!r}; {suggest(str(name), names)}"
            )
        objectives[name].loss_weight = checks.number(f"the loss weight of {name!r}", weight, 0)
    return list(objectives.values())


def no_targets(count: int) -> Buffer:
    """Targets with no columns, which are split, shuffled and sent to ranks like any others."""
    return np.empty((count, 0), FLOAT32)


def are_absent(target_shape: Shape) -> bool:
    return target_shape[1:] == (0,)


def takes(function: Any, count: int) -> bool:
    """Whether it can be called with so many arguments. One with no signature takes two."""
    try:
        signature = inspect.signature(function.forward if isinstance(function, Layer) else function)
    except (TypeError, ValueError):
        return count == 2
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
