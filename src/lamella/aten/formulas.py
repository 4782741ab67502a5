"""Pointwise ops that are written on the spot, as a function of terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from lamella.autograd.variable import Variable, apply
from lamella.primitives.derivative import defined
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import Pointwise


@dataclass(frozen=True)
class _Formula(Pointwise):
    function: Callable[..., Term]
    inputs: int
    numbers: tuple[float, ...]

    @property
    def name(self) -> str:
        return self.function.__name__.title().replace("_", "")

    @property
    def arity(self) -> int:
        return self.inputs

    def formula(self, *terms: Term) -> Term:
        return self.function(*terms, *self.numbers)


#: Of (function, the count of its terms, the numbers that follow them).
formula_op = lru_cache(maxsize=4096)(_Formula)


def evaluated(function: Callable[..., Term], *args: Variable | float) -> Variable:
    """One op. The Variables come first and become terms, and the numbers become settings."""
    inputs = [arg for arg in args if isinstance(arg, Variable)]
    numbers = tuple([float(arg) for arg in args[len(inputs) :]])
    return apply(formula_op(function, len(inputs), numbers), *inputs)


def sloped(value: Term, x: Term, change_of: Callable[[Term, Term, Term], Term]) -> Term:
    """`value`, whose change is `change_of(the change of x, the value, x)`."""
    return defined(value, [x], lambda _, change, y, x: change_of(change, y, x))
