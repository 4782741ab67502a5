"""The loss of one model output: how its targets are checked, and how it is computed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer, Shape, as_numbers
from lamella.core.errors import ArgumentError, ShapeError
from lamella.ops import losses
from lamella.ops.arrays import as_floats
from lamella.ops.losses import Count
from lamella.primitives.loss import BINARY_DICE, DICE, HUBER, MAE, MSE, Formula

Loss = str | Callable[..., Variable]

REGRESSIONS = (MSE, MAE, HUBER)
#: Each of these counts once for a sample, however many cells that has.
OVERLAPS = (DICE, BINARY_DICE)


class Objective:
    """A named loss with its options, as in `Objective("huber", delta=0.5)`.

    It also stands for a function of (outputs, targets) that returns unreduced values.
    """

    def __init__(self, loss: Loss, **options: float) -> None:
        self.loss_options = options
        self.loss_function: Formula | Callable[..., Variable]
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
            values = self.loss_function(outputs, targets)
            if not isinstance(values, Variable) or values.shape[:1] != outputs.shape[:1]:
                raise ShapeError(
                    "a loss function must return unreduced values: a Variable with the batch "
                    f"({len(outputs)}) on axis 0; got {values!r}"
                )
            total, count = losses.summed(values, weights, mask, outputs.ndim)
        return losses.mean_of(total, count), count

    def __repr__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.loss_options.items())
        return f"{self.loss_name}({options})" if options else self.loss_name


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
