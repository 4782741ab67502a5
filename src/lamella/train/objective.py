"""The loss of one model output: how its targets are checked, and how it is computed."""

import inspect
import math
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
from lamella.ops import loss_targets, loss_terms, losses
from lamella.ops.arrays import as_floats
from lamella.ops.loss_terms import Count
from lamella.primitives import loss as kinds
from lamella.primitives.loss import LOSSES, Formula

Loss = str | Callable[..., Variable]

REGRESSIONS, OVERLAPS = kinds.REGRESSIONS, kinds.OVERLAPS


class Objective:
    """A named loss with its options, as in `Objective("huber", delta=0.5)`.

    It also stands for a function of (outputs, targets), or of the outputs alone. That returns
    unreduced values, or a scalar, which is taken for the mean over the batch.

    Targets that equal `ignore` are left out of the loss and the metrics. A named loss also leaves
    out the cells whose target is NaN. `class_weights` has a weight for each class, as in PyTorch.
    """

    def __init__(self, loss: Loss, **options: Any) -> None:
        self.loss_options: dict[str, Any]
        self.loss_function: Formula | Callable[..., Variable]
        if name_of(loss) in LOSSES and loss is getattr(losses, name_of(loss), None):
            loss = name_of(loss)  # By its name it can take weights and masks.
        if any(base.__module__.startswith("torch.nn") for base in type(loss).__mro__):
            raise ArgumentError(
                f"{type(loss).__name__} computes with PyTorch; name a loss, as in "
                '"cross_entropy" or "dice_cross_entropy", or write a function with lm.ops'
            )
        if not callable(loss):
            self.loss_function = losses.checked_formula(loss, **options)
        elif options.keys() - {"ignore"} or (options and isinstance(loss, Objective)):
            raise ArgumentError(f"only a loss given by name takes options, got {options}")
        elif isinstance(loss, Objective):
            self.loss_function, options = loss.loss_function, loss.loss_options
        else:
            self.loss_function = loss
        self.loss_options = {key: _plain(key, value) for key, value in options.items()}
        ignore = self.loss_options.get("ignore")
        self._ignore: float | None = math.nan if ignore == "nan" else ignore
        #: The name of the loss, or None for a function.
        self.kind = self.loss_function.name if isinstance(self.loss_function, Formula) else None
        self.loss_name = self.kind or name_of(self.loss_function)
        self.plannable = bool(self.kind or getattr(self.loss_function, "plannable", False))
        self.needs_targets = bool(self.kind) or not takes(self.loss_function, 1)
        self._takes_targets = self.needs_targets or takes(self.loss_function, 2)
        #: Its factor in the sum over the outputs, which `objectives_for` sets.
        self.loss_weight = 1.0
        #: Of the means that it adds up. Each has a count of its own.
        self.term_count = 2 if self.kind == kinds.DICE_CROSS_ENTROPY else 1

    def activation_for(self, output_shape: Shape) -> str | None:
        """What turns a batch of logits into probabilities, for a classification loss."""
        return None if self.kind is None else loss_targets.activation_of(self.kind, output_shape)

    def known_targets(self, targets: Any, output_shape: Shape) -> Buffer | None:
        """The mask of the targets that are neither ignored nor NaN, if it needs one."""
        skips_nan = self.kind is not None and len(output_shape) > 2
        if self._ignore is None and not skips_nan:
            return None
        values = as_numbers(targets, "the targets")
        has_nan = skips_nan and values.dtype.kind == "f" and math.isnan(values.min(initial=0))
        ignored = [math.nan] * has_nan + ([] if self._ignore is None else [self._ignore])
        if not ignored or are_absent(values.shape):
            return None
        if self.kind is not None:
            loss_targets.checked_target_shape(self.kind, output_shape, values.shape)
        elif values.shape not in (output_shape, loss_targets.cells_of(output_shape)):
            raise ShapeError(
                f"to ignore some, targets must match the outputs {output_shape}, got {values.shape}"
            )
        exclusive = self.activation_for(output_shape) == "softmax"
        first, *others = (losses.known_targets(values, x, output_shape, exclusive) for x in ignored)
        return np.asarray(first & others[0] if others else first)

    def tallies(self, targets: Buffer, mask: Buffer | None) -> list[Buffer]:
        """For each term, what each sample adds to its count. The targets have been checked."""
        formula = self.loss_function if isinstance(self.loss_function, Formula) else None
        return loss_terms.tallies(formula, targets, mask)

    def checked_targets(
        self, targets: Any, output_shape: Shape, mask: Buffer | None = None
    ) -> Buffer:
        """Unrounded. Masked targets may hold anything, and become zero."""
        values = as_numbers(targets, "the targets")
        dtype = FLOAT32 if np.can_cast(values.dtype, FLOAT32) else FLOAT64
        if isinstance(self.loss_function, Formula):
            loss_terms.check_class_weights(self.loss_function, output_shape)
            return loss_targets.checked_targets(self.loss_name, output_shape, values, dtype, mask)
        if values.shape[:1] != output_shape[:1]:
            raise ShapeError(f"{output_shape[0]} samples came with targets of shape {values.shape}")
        if are_absent(values.shape):
            return values
        if loss_targets.same_but_for_one_channel(output_shape, values.shape):
            values = values.reshape(output_shape)
        values = loss_targets.without_masked(values, mask, len(output_shape))
        return values.astype(dtype if values.dtype.kind == "f" else values.dtype.newbyteorder("="))

    def __call__(
        self, outputs: Any, targets: Any, weights: Any = None, mask: Any = None
    ) -> Variable:
        """sum(weight * element) / count, over the elements that the mask keeps."""
        if isinstance(self.loss_function, Formula):
            return losses.checked_loss(self.loss_function, outputs, targets, weights, mask)
        if self._ignore is not None:
            known = losses.known_targets(targets, self._ignore, outputs.shape, False)
            mask = loss_targets.product_of(mask, known, outputs.ndim)
            targets = loss_terms.selected(targets, mask, outputs.ndim)
        return self.terms(outputs, targets, weights, mask)[0][0]

    def terms(
        self,
        outputs: Variable,
        targets: Variable,
        weights: Variable | None,
        mask: Variable | None = None,
    ) -> list[tuple[Variable, Count]]:
        """The means that add up to the loss, and the counts by which batches are weighed together.

        The targets have been checked, and the mask leaves out those that are not known.
        """
        if isinstance(self.loss_function, Formula):
            if targets.dtype.kind != "f":
                outputs, weights = as_floats(outputs, weights)
            else:  # A layer with float64 weights of its own widens the outputs.
                outputs, targets, weights = as_floats(outputs, targets, weights)
            terms = loss_terms.loss_terms(self.loss_function, outputs, targets, weights, mask)
        else:
            if mask is not None:  # The function's gradient may be NaN on the padding.
                outputs = loss_terms.selected(outputs, mask, outputs.ndim)
            if targets.dtype.kind in "iu":  # In uint8, 2 * targets - 1 would wrap round.
                targets = converted(targets, INT64)
            alone = not self._takes_targets or are_absent(targets.shape)
            values = self.loss_function(outputs) if alone else self.loss_function(outputs, targets)
            if isinstance(values, Variable) and not values.ndim:
                self._check_may_be_scalar(weights, mask)
                return [(values, len(outputs))]
            if not isinstance(values, Variable) or values.shape[:1] != outputs.shape[:1]:
                raise ShapeError(
                    "a loss function must return a Variable: a scalar, or unreduced values with "
                    f"the batch ({len(outputs)}) on axis 0; got {values!r}"
                )
            terms = [loss_terms.summed(values, weights, mask, outputs.ndim)]
        return [(loss_terms.mean_of(total, count), count) for total, count in terms]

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


def _plain(option: str, value: Any) -> Any:
    """In a form that a checkpoint can hold, and finds equal to itself."""
    if option not in ("ignore", "class_weights") or value is None or str(value) == "nan":
        return "nan" if str(value) == "nan" else value
    checked = losses.checked_option(option, value)
    return list(checked) if option == "class_weights" else checked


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


def owners_of_terms(objectives: Sequence[Objective]) -> list[int]:
    """For each term of these losses in turn, the number of its output."""
    return [slot for slot, item in enumerate(objectives) for _ in range(item.term_count)]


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
