"""The functions that a recurrent cell can apply to its gates and its state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import ArgumentError
from lamella.primitives import expression as ex
from lamella.primitives.activation import (
    Gauss,
    HardSigmoid,
    ReLU,
    Sigmoid,
    Softplus,
    SoftSign,
    Tanh,
)
from lamella.primitives.derivative import alias, derivative
from lamella.primitives.expression import Expression, Term
from lamella.primitives.pointwise import Pointwise

#: A name, or a name followed by its numbers: ("hard_sigmoid", 1 / 6, 0.5).
ActivationSetting = str | tuple[Any, ...]


class _Formula(NamedTuple):
    #: Of (x, *numbers).
    value: Callable[..., Term]
    defaults: tuple[float, ...] = ()


FORMULAS = {
    "tanh": _Formula(Tanh()),
    "sigmoid": _Formula(Sigmoid()),
    "relu": _Formula(ReLU()),
    "identity": _Formula(alias),
    "softsign": _Formula(SoftSign()),
    "softplus": _Formula(Softplus()),
    "abs": _Formula(abs),
    "gauss": _Formula(Gauss()),
    # Unlike Clip, it is flat at its bounds.
    "hard_tanh": _Formula(lambda x: ex.where(x >= 1, 1, ex.where(x <= -1, -1, x))),
    "hard_sigmoid": _Formula(lambda x, slope, offset: HardSigmoid(slope, offset)(x), (0.2, 0.5)),
    # Unlike those of LeakyReLU and ELU, these numbers may be negative.
    "leaky_relu": _Formula(lambda x, slope: ex.where(x > 0, x, x * slope), (0.01,)),
    "elu": _Formula(lambda x, alpha: ex.where(x > 0, x, ex.expm1(x) * alpha), (1.0,)),
}


@dataclass(frozen=True)
class CellFunction(Pointwise):
    activation: "Activation"

    def formula(self, x: Term) -> Term:
        return FORMULAS[self.activation.name].value(x, *self.activation.numbers)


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

    @property
    def op(self) -> CellFunction:
        return CellFunction(self)

    def __call__(self, x: Buffer) -> Buffer:
        result: Buffer = self.op.expression((x.dtype,)).evaluate(x)[0]
        return result

    def backward(self, grad: Buffer, x: Buffer) -> Buffer:
        """The gradient of x, given that of the result."""
        result: Buffer = _gradient(self, x.dtype).evaluate(grad.astype(x.dtype, copy=False), x)[0]
        return result


@lru_cache(maxsize=256)
def _gradient(activation: Activation, dtype: DType) -> Expression:
    grad, x = ex.operands([dtype, dtype])
    change = derivative(activation.op(x), x, grad)
    assert change is not None
    return Expression.of([change], (dtype, dtype))


TANH, SIGMOID = Activation("tanh"), Activation("sigmoid")
