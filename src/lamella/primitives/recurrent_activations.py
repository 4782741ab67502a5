"""The functions that a recurrent cell can apply to its gates and its state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.primitives.activation import sigmoid

#: A name, or a name followed by its numbers: ("hard_sigmoid", 1 / 6, 0.5).
ActivationSetting = str | tuple[Any, ...]


class _Formula(NamedTuple):
    #: Of (x, *numbers).
    value: Callable[..., Any]
    #: Of (x, y, *numbers), where y is the value.
    slope: Callable[..., Any]
    defaults: tuple[float, ...] = ()


FORMULAS = {
    "tanh": _Formula(np.tanh, lambda x, y: 1 - y * y),
    "sigmoid": _Formula(sigmoid, lambda x, y: y * (1 - y)),
    "relu": _Formula(lambda x: np.maximum(x, 0), lambda x, y: ~(y <= 0)),
    "identity": _Formula(lambda x: x, lambda x, y: 1),
    "softsign": _Formula(lambda x: x / (1 + abs(x)), lambda x, y: (1 - abs(y)) ** 2),
    "softplus": _Formula(lambda x: np.logaddexp(x, 0), lambda x, y: sigmoid(x)),
    "abs": _Formula(np.abs, lambda x, y: np.sign(x)),
    "gauss": _Formula(lambda x: np.exp(-x * x), lambda x, y: -2 * x * y),
    "hard_tanh": _Formula(lambda x: np.clip(x, -1, 1), lambda x, y: abs(y) < 1),
    "hard_sigmoid": _Formula(
        lambda x, slope, offset: np.clip(slope * x + offset, 0, 1),
        lambda x, y, slope, offset: slope * ((y > 0) & (y < 1)),
        (0.2, 0.5),
    ),
    "leaky_relu": _Formula(
        lambda x, slope: np.where(x > 0, x, slope * x),
        lambda x, y, slope: np.where(x > 0, 1, slope),
        (0.01,),
    ),
    "elu": _Formula(
        lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
        lambda x, y, alpha: np.where(x > 0, 1, y + alpha),
        (1.0,),
    ),
}


class Activation(NamedTuple):
    name: str
    numbers: tuple[float, ...] = ()

    @classmethod
    def checked(cls, argument: str, setting: Any) -> "Activation":
        name, *given = setting if checks.is_sequence(setting) and len(setting) else (setting,)
        defaults = FORMULAS[checks.choice(argument, name, FORMULAS)].defaults
        if len(given) > len(defaults):
            raise ArgumentError(
                f"{argument} {name!r} takes {len(defaults)} number(s), got {setting!r}"
            )
        numbers = [checks.number(f"each number of {argument}", n, -np.inf) for n in given]
        return cls(name, (*numbers, *defaults[len(given) :]))

    def __call__(self, x: Buffer) -> Buffer:
        result: Buffer = FORMULAS[self.name].value(x, *self.numbers)
        return result

    def backward(self, grad: Buffer, x: Buffer) -> Buffer:
        """The gradient of x, given that of the result."""
        result: Buffer = grad * FORMULAS[self.name].slope(x, self(x), *self.numbers)
        return result.astype(x.dtype, copy=False)


TANH, SIGMOID = Activation("tanh"), Activation("sigmoid")
