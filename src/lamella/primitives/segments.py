"""The pointwise steps of means and maxima over segments."""

from dataclasses import dataclass

from lamella.core.dtypes import DType
from lamella.primitives import expression as ex
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import Pointwise


@dataclass(frozen=True)
class Ones(Pointwise):
    """Ones in the shape of the input."""

    dtype: DType

    def formula(self, x: Term) -> Term:
        return ex.constant(1, self.dtype)


class OverCount(Pointwise):
    """A total over a count. The total of nothing is left as it is."""

    def formula(self, total: Term, count: Term) -> Term:
        return total / ex.maximum(count, 1)


class Reaches(Pointwise):
    """1 where x is what made the maximum, else 0."""

    def formula(self, x: Term, maximum: Term) -> Term:
        return ((x == maximum) | (x != x)).astype(x.dtype)


class WhereReached(Pointwise):
    """Unlike a product with the result of `Reaches`, it makes no NaN of an infinity."""

    def formula(self, reached: Term, x: Term) -> Term:
        return ex.where(reached != 0, x, 0)
