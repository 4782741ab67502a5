"""Optimizer updates. Their settings come in a float64 array, so a replay never freezes them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT64, Buffer, DType
from lamella.core.op import Op, Outputs
from lamella.primitives.guard import Check, below


@dataclass(frozen=True)
class Update(Op):
    """(gradient, settings, parameter, *state) to the next (parameter, *state), in place."""

    #: The rule's one switch.
    variant: bool = False
    #: Five more settings follow the rule's own, and act in this order before it: the largest norm,
    #: the largest value, l1, l2, and the factor by which the parameter decays.
    adjusted: bool = False
    #: A further input holds the squared norm of all gradients.
    clipped: bool = False
    #: A last input holds a verdict. If that is bad, everything stays as it is.
    guarded: bool = False

    def infer(self, gradient: Spec, settings: Spec, *updated: Spec) -> Sequence[Spec]:
        return updated[: len(updated) - self.clipped - self.guarded]

    def compute(
        self, out: Outputs, gradient: Buffer, settings: Buffer, parameter: Buffer, *others: Buffer
    ) -> None:
        if self.guarded and not others[-1] > 0:
            results = [parameter, *others[: len(out) - 1]]
        else:
            others = others[: len(others) - self.guarded]
            decayed, change, *state = self.propose(gradient, settings, parameter, *others)
            results = [decayed - change, *state]
        for target, values in zip(out, results, strict=True):
            target[...] = values

    def propose(
        self, gradient: Buffer, settings: Buffer, parameter: Buffer, *others: Buffer
    ) -> list[Buffer]:
        """The parameter after its decay, what is then taken from it, and the next state."""
        own = settings.tolist()
        if self.adjusted:
            *own, largest_norm, limit, l1, l2, keep = own
            if self.clipped and not (norm := float(np.sqrt(others[-1]))) <= largest_norm:
                gradient = gradient * (largest_norm / norm)
            gradient = gradient.clip(-limit, limit) + l1 * np.sign(parameter) + 2 * l2 * parameter
            parameter = parameter * keep
        step, *state = self.advance(gradient, own[1:], *others[: len(others) - self.clipped])
        return [parameter, own[0] * step, *state]

    @abstractmethod
    def advance(self, gradient: Buffer, settings: list[float], *state: Buffer) -> list[Buffer]:
        """The step that the rate multiplies, and the next state. `settings` lacks the rate."""


class SGDUpdate(Update):
    """Settings: rate, momentum. State: the velocity, if any. The variant is Nesterov's."""

    def advance(self, gradient: Buffer, settings: list[float], *state: Buffer) -> list[Buffer]:
        if not state:
            return [gradient]
        (momentum,) = settings
        velocity = momentum * state[0] + gradient
        return [momentum * velocity + gradient if self.variant else velocity, velocity]


class AdamUpdate(Update):
    """Settings: rate, beta1, beta2, eps. State: the two moments and the count of steps.

    The variant adds eps before the second moment is corrected.
    """

    def advance(self, gradient: Buffer, settings: list[float], *state: Buffer) -> list[Buffer]:
        beta1, beta2, eps = settings
        first = beta1 * state[0] + (1 - beta1) * gradient
        second = _mean_square(state[1], gradient, beta2)
        steps = int(state[2]) + 1
        bias = (1 - beta2**steps) ** 0.5
        deviation = np.sqrt(second) / bias + (eps / bias if self.variant else eps)
        return [first / (1 - beta1**steps) / deviation, first, second, np.array(steps)]


class AdagradUpdate(Update):
    """Settings: rate, eps. State: the sum of squares. The variant has eps under the root."""

    def advance(self, gradient: Buffer, settings: list[float], *state: Buffer) -> list[Buffer]:
        squares = state[0] + gradient * gradient
        return [gradient / _root(squares, settings[0], inside=self.variant), squares]


class RMSpropUpdate(Update):
    """Settings: rate, rho, eps, momentum. State: the mean square, and the velocity if any.

    The variant has eps under the root.
    """

    def advance(self, gradient: Buffer, settings: list[float], *state: Buffer) -> list[Buffer]:
        rho, eps, momentum = settings
        square = _mean_square(state[0], gradient, rho)
        step = gradient / _root(square, eps, inside=self.variant)
        if len(state) == 1:
            return [step, square]
        velocity = momentum * state[1] + step
        return [velocity, square, velocity]


class AdadeltaUpdate(Update):
    """Settings: rate, rho, eps. State: the mean squares of the gradient and of the step."""

    def advance(self, gradient: Buffer, settings: list[float], *state: Buffer) -> list[Buffer]:
        rho, eps = settings
        square = _mean_square(state[0], gradient, rho)
        step = gradient * np.sqrt((state[1] + eps) / (square + eps))
        return [step, square, _mean_square(state[1], step, rho)]


@dataclass(frozen=True)
class CheckUpdate(Check):
    """The inputs of a guarded update: judges the change of the parameter, and the next state."""

    update: Update

    def passes(self, limit: float, *inputs: Buffer) -> bool:
        parameter = inputs[2]
        decayed, change, *state = self.update.propose(*inputs)
        if self.update.adjusted:
            change = change + (parameter - decayed)
        return below(change, min(limit, largest_change(parameter.dtype))) and super().passes(
            limit, *(values for values in state if values.dtype.kind == "f")
        )


def largest_change(dtype: DType) -> float:
    """No finite number overflows by less than this, which is a quarter of the last one's step."""
    info = np.finfo(dtype)
    return 2.0 ** (info.maxexp - info.nmant - 3)


@dataclass(frozen=True)
class AddSquares(Op):
    """(x, total): the float64 total plus the sum of x's squares."""

    def infer(self, x: Spec, total: Spec) -> Sequence[Spec]:
        return [total]

    def compute(self, out: Outputs, x: Buffer, total: Buffer) -> None:
        out[0][...] = total + np.square(x, dtype=FLOAT64, order="C").sum()


def _mean_square(mean: Buffer, x: Buffer, decay: float) -> Buffer:
    return decay * mean + (1 - decay) * x * x


def _root(square: Buffer, eps: float, *, inside: bool) -> Buffer:
    root: Buffer = np.sqrt(square + eps) if inside else np.sqrt(square) + eps
    return root
