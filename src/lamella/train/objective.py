"""The loss of one model output: how its targets are checked, and how it is computed."""

from collections.abc import Callable
from typing import Any

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import Buffer, DType, Shape, as_numbers
from lamella.core.errors import ShapeError
from lamella.ops._arrays import as_floats
from lamella.ops._loss import checked_targets, mean_loss, same_but_for_one_channel
from lamella.primitives.loss import BINARY_CROSS_ENTROPY, CROSS_ENTROPY, LOSSES

Loss = str | Callable[[Variable, Variable], Variable]

_ACTIVATIONS = {CROSS_ENTROPY: "softmax", BINARY_CROSS_ENTROPY: "sigmoid"}


class Objective:
    """A named loss, or a function of (outputs, targets) that returns unreduced values."""

    def __init__(self, loss: Loss) -> None:
        self.function = loss if callable(loss) else None
        #: The name of the loss, or None for a function.
        self.kind = None if callable(loss) else checks.choice("loss", loss, LOSSES)
        #: What turns the logits into probabilities, for a classification loss.
        self.activation = _ACTIVATIONS.get(self.kind or "")

    @property
    def plannable(self) -> bool:
        return self.function is None or bool(getattr(self.function, "plannable", False))

    def checked_targets(self, targets: Any, output_shape: Shape, dtype: DType) -> Buffer:
        if self.kind is not None:
            return checked_targets(self.kind, output_shape, targets, dtype)
        values = as_numbers(targets, "the targets")
        if values.shape[:1] != output_shape[:1]:
            raise ShapeError(f"{output_shape[0]} samples came with targets of shape {values.shape}")
        if same_but_for_one_channel(output_shape, values.shape):
            values = values.reshape(output_shape)
        return values.astype(dtype if values.dtype.kind == "f" else values.dtype.newbyteorder("="))

    def __call__(self, outputs: Variable, targets: Variable, weights: Variable | None) -> Variable:
        """sum(weight * element) / count."""
        if self.function is None:
            assert self.kind is not None
            if self.kind == CROSS_ENTROPY:
                outputs, weights = as_floats(outputs, weights)
            else:  # A layer with float64 weights of its own widens the outputs.
                outputs, targets, weights = as_floats(outputs, targets, weights)
            return mean_loss(self.kind, outputs, targets, weights)
        values = self.function(outputs, targets)
        if not isinstance(values, Variable) or values.shape[:1] != outputs.shape[:1]:
            raise ShapeError(
                "a loss function must return unreduced values: a Variable with the batch "
                f"({len(outputs)}) on axis 0; got {values!r}"
            )
        if weights is not None:
            values = values * weights.reshape(len(weights), *(1,) * (values.ndim - 1))
        return values.sum() / max(values.size, 1)
