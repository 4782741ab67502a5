"""What a metric is, and what it is shown."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lamella.core.dtypes import FLOAT64, Buffer, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.ops.loss_targets import mask_shape
from lamella.primitives.expression import sigmoid
from lamella.primitives.softmax import log_softmax
from lamella.train.objective import are_absent, name_of, takes

# Up to so many, a pass over the cells for each class is quicker than making rows of them.
_FEW_CLASSES = 32


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """One output of one batch. Its *rows* are the samples, or their voxels or unmasked steps."""

    #: Raw, (batch, channels, *space).
    outputs: Buffer
    #: Shaped like the outputs, or labels without their axis 1.
    targets: Buffer
    #: For each sample or each cell.
    weights: Buffer | None
    #: For each sample, step, cell or value: whether it is real, and has a known target.
    mask: Buffer | None
    #: What turns the outputs into probabilities, if the loss says so.
    activation: str | None
    #: Of two classes, the one that is the signal.
    signal: int = 1
    #: The output above which a yes-or-no channel says yes: 0.5 if it is a probability already.
    threshold: float = 0

    def rows(self, values: Buffer) -> Buffer:
        """(rows, channels) of values that are shaped like the outputs, or lack their axis 1."""
        if values.ndim < max(self.outputs.ndim, 2):
            values = values[:, None]
        if values.ndim > 2:
            values = np.moveaxis(values, 1, -1)
        if self._row_mask is not None:
            values = values[self._row_mask]
        return values.reshape(-1, values.shape[-1])

    @cached_property
    def row_weights(self) -> Buffer:
        weights = np.ones(len(self.outputs)) if self.weights is None else self.weights
        if weights.ndim > 1:
            return self.rows(weights)[:, 0].astype(FLOAT64)
        return weights.astype(FLOAT64).repeat(self._row_counts())

    @cached_property
    def value_weights(self) -> Buffer:
        """(rows, 1), or (rows, channels) with zeros if a row's targets are known only in part."""
        weights = self.row_weights[:, None]
        if self.mask is None or self.mask is self._row_mask:
            return weights
        return np.asarray(weights * self.rows(self.mask))

    @cached_property
    def _row_mask(self) -> Buffer | None:
        by_value = self.mask is not None and 1 < self.mask.ndim == self.outputs.ndim
        return np.asarray(np.any(np.asarray(self.mask), axis=1)) if by_value else self.mask

    @cached_property
    def row_samples(self) -> Buffer:
        """Which sample of the batch each row belongs to."""
        return np.arange(len(self.outputs)).repeat(self._row_counts())

    @cached_property
    def values(self) -> Buffer:
        """Shaped like the outputs: probabilities under a classification loss."""
        if self.activation is None:
            return self.outputs
        if self.activation == "sigmoid":
            return sigmoid(self.outputs)
        return np.asarray(np.exp(log_softmax(self.outputs, 1)))

    @property
    def channels(self) -> int:
        return self.outputs.shape[1] if self.outputs.ndim > 1 else 1

    @property
    def exclusive(self) -> bool:
        """Whether the channels are the classes of one choice, and not each a yes or no."""
        return self.activation == "softmax" or self.targets.ndim < self.outputs.ndim

    @property
    def binary(self) -> bool:
        """Whether there are just a signal and a background."""
        return self.channels == (2 if self.exclusive else 1)

    @cached_property
    def actual(self) -> Buffer:
        """The true classes: (rows, 1) if they are exclusive, else 0 or 1 in (rows, channels)."""
        targets = self._target_rows()
        if self.activation is None and targets.size:  # No loss has checked them.
            largest = self.channels - 1 if self.exclusive else 1
            if not (targets.min() >= 0 and targets.max() <= largest):
                raise ArgumentError(
                    f"a metric of classes wants targets from 0 to {largest}, "
                    f"got {targets.min()} to {targets.max()}"
                )
        if self.exclusive and targets.shape[1] > 1:
            return np.asarray(targets.argmax(1, keepdims=True))
        return (targets if self.exclusive else targets > 0.5).astype(np.intp, copy=False)

    @cached_property
    def chosen(self) -> Buffer:
        """The predicted classes, in the form of `actual`."""
        logits = self.rows(self.outputs)
        if self.exclusive:
            return np.asarray(logits.argmax(1, keepdims=True))
        return (logits > self.threshold).astype(np.intp)

    @cached_property
    def class_counts(self) -> Buffer:
        """(3, classes): the weight of the rows that are in each class and are predicted to be, of
        those that are in it, and of those that are predicted to be. Or else by yes-or-no channel.
        """
        if not self.exclusive:
            each = (self.actual * self.chosen, self.actual, self.chosen)
            return np.array([(members * self.value_weights).sum(0) for members in each])
        count = self.channels
        labelled = self.activation and self.targets.ndim < self.outputs.ndim
        if labelled and self.weights is None and self.outputs.ndim > 2 and count <= _FEW_CLASSES:
            kept = self.mask
            if kept is not None:
                kept = kept.reshape(mask_shape(kept.shape, self.targets.shape, self.outputs.ndim))
            return counts_by_class(self.targets, largest_channel(self.outputs, 1), count, kept)
        actual, chosen, weights = self.actual[:, 0], self.chosen[:, 0], self.row_weights
        sides = ((actual, weights * (actual == chosen)), (actual, weights), (chosen, weights))
        return np.array([np.bincount(classes, each, count) for classes, each in sides])

    @cached_property
    def pairs(self) -> tuple[Buffer, Buffer]:
        """The values and the targets, both (rows, channels) in float64. Labels become one-hot."""
        targets = self._target_rows()
        if targets.shape[1] != self.channels:
            targets = targets == np.arange(self.channels)
        return self.rows(self.values).astype(FLOAT64), targets.astype(FLOAT64)

    def _row_counts(self) -> Any:
        space = self.outputs.shape[2:]
        if (mask := self._row_mask) is None:
            return math.prod(space)
        return mask.reshape(len(mask), -1).sum(1) * math.prod(space[mask.ndim - 1 :])

    def _target_rows(self) -> Buffer:
        shape = self.outputs.shape
        if self.targets.shape not in (shape, shape[:1] + shape[2:]):
            raise ShapeError(
                f"this metric wants targets that match the outputs {shape}, "
                f"got {self.targets.shape}; give a function of your own as the metric"
            )
        return self.rows(self.targets)


class Metric(ABC):
    """Sums over the batches of one pass. Each pass works on a copy that has been reset."""

    name: str
    #: Whether it decides between classes, which the outputs of a regression do not.
    decides = False
    #: If not, it may be shown targets with no columns.
    needs_targets = True

    def reset(self) -> None:
        """Forgets all batches."""
        self.sums: dict[str, Any] = {}

    @abstractmethod
    def add(self, seen: Predictions) -> None:
        """Takes in one batch."""

    @abstractmethod
    def result(self) -> Any:
        """Called only if something was added."""

    def accumulate(self, **terms: Any) -> None:
        """Adds each term to the entry of its name in `sums`."""
        for name, term in terms.items():
            self.sums[name] = self.sums.get(name, 0) + term

    def gathered(self) -> Any:
        """What it has seen, in a form that can be sent to another rank."""
        return self.sums

    def merge(self, gathered: Any) -> None:
        """Adds what another rank's copy has `gathered`."""
        self.accumulate(**gathered)

    def state(self) -> dict[str, Buffer]:
        """What a checkpoint within an epoch must hold."""
        return {name: np.array(values) for name, values in self.sums.items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Takes back what `state` gave."""
        self.sums = {name: np.array(values) for name, values in state.items()}

    def __repr__(self) -> str:
        return self.name


class Mean(Metric):
    """The weighted mean of `function(predictions, targets)`, which returns unreduced values.

    Both are NumPy arrays, and the predictions are probabilities under a classification loss.
    The function may also take the predictions alone.
    """

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"Mean takes a function, got {function!r}")
        self.function = function
        self.name = str(name or name_of(function)).strip("<>")
        self.needs_targets = not takes(function, 1)
        self._takes_targets = self.needs_targets or takes(function, 2)

    def add(self, seen: Predictions) -> None:
        alone = not self._takes_targets or are_absent(seen.targets.shape)
        found = self.function(seen.values) if alone else self.function(seen.values, seen.targets)
        values = as_numbers(found, f"the metric {self.name!r}")
        if values.shape[:1] != seen.outputs.shape[:1]:
            raise ShapeError(
                f"the metric {self.name!r} must return unreduced values, with the batch "
                f"({len(seen.outputs)}) on axis 0; got shape {values.shape}"
            )
        kept = np.ones((), bool)
        if (mask := seen.mask) is not None:
            if values.ndim < mask.ndim == seen.outputs.ndim:  # It has summed over the channels.
                mask = np.asarray(mask.any(axis=1))
            kept = mask.reshape(mask_shape(mask.shape, values.shape, seen.outputs.ndim))
        kept, inner = np.broadcast_to(kept, values.shape), tuple(range(1, values.ndim))
        weights: Any = 1 if seen.weights is None else seen.weights
        if np.ndim(weights) > 1:
            cells = weights.reshape(mask_shape(weights.shape, values.shape, seen.outputs.ndim))
            weight = (kept * cells).sum()
            self.accumulate(total=(values * cells).sum(dtype=FLOAT64, where=kept), weight=weight)
            return
        totals = values.sum(inner, dtype=FLOAT64, where=kept)
        self.accumulate(total=(totals * weights).sum(), weight=(kept.sum(inner) * weights).sum())

    def result(self) -> float:
        return ratio(self.sums["total"], self.sums["weight"])


def largest_channel(values: Buffer, axis: int) -> Buffer:
    """As argmax, which is slow along a short axis. The type is the smallest that will do."""
    first, *others = np.moveaxis(values, axis, 0)
    largest, chosen = first.copy(), np.zeros(first.shape, np.min_scalar_type(len(others)))
    for number, plane in enumerate(others, start=1):
        np.maximum(chosen, (plane > largest) * chosen.dtype.type(number), out=chosen)
        np.maximum(largest, plane, out=largest)
    return chosen


def counts_by_class(actual: Buffer, chosen: Buffer, count: int, kept: Buffer | None) -> Buffer:
    """`Predictions.class_counts` of two maps of class numbers, with no weights."""
    actual, counts = actual.astype(chosen.dtype, copy=False), np.zeros((3, count))
    for label in range(count):
        true, found = actual == label, chosen == label
        if kept is not None:
            true &= kept
            found &= kept
        counts[:, label] = [np.count_nonzero(cells) for cells in (true & found, true, found)]
    return counts


def signal_among(names: Sequence[str] | None) -> int:
    """Of two classes it is the second, unless the first is called so."""
    return 0 if names and names_signal(names[0]) else 1


def names_signal(name: str) -> bool:
    return name.casefold() in ("signal", "sig", "s")


def ratio(above: Any, below: Any) -> float:
    return float(above) / float(below) if below else math.nan


def share(estimate: Any) -> float:
    """Negative weights can take the estimate of a share past 0 or 1, where no share is."""
    return float(np.clip(estimate, 0, 1))


def mean_of_known(values: Any) -> float:
    """Leaves out the NaN of a class that does not occur."""
    known = [value for value in values if not math.isnan(value)]
    return ratio(sum(known), len(known))
