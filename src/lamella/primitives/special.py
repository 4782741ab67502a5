"""Special functions, as formulas that are accurate in both float types."""

import math

from lamella.core.dtypes import FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import RealFunction

#: That of the standard normal distribution.
PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)

# The normal distribution's tail is exp(-x * x / 2) * t * P, where t = 1 / (1 + |x| / 4). P is a fit
# in t with a relative error of 7e-8 up to |x| = 14, or one in 2t - 1 with 3e-16 up to |x| = 40.
_TAIL_32 = (
    *(0.0261689015, -0.154903114, 0.300294906, -0.210377872, 0.204807699, 0.0316812918),
    *(0.104052722, 0.0984756351, 0.0997998118),
)
_TAIL_64 = (
    *(-5.277312792866027e-10, 2.890749493186339e-09, -1.8469027882951767e-09),
    *(-1.8710865880730205e-08, 3.584335306466121e-08, 6.615978979879574e-08),
    *(-2.5263829790524516e-07, -1.5680116739838694e-07, 1.4785142176555249e-06),
    *(1.7910055071280622e-07, -8.785644296052543e-06, -4.770918060319838e-07),
    *(5.777362065177786e-05, 3.333608915850936e-05, -0.00040770459981863535),
    *(-0.0008699230934816021, 0.0018850472406463324, 0.015099143722840297),
    *(0.04663046448994822, 0.09678435018555114, 0.1519741604929727, 0.18882128260393788),
)


def bell(x: Term) -> Term:
    return ex.exp(x * x * -0.5)


def _tail_given_bell(x: Term, height: Term) -> Term:
    t = 4 / (4 + abs(x))
    fit = ex.polynomial(t, _TAIL_32) if x.dtype == FLOAT32 else ex.polynomial(2 * t - 1, _TAIL_64)
    return height * t * fit


def normal_tail(x: Term) -> Term:
    """The probability that a standard normal variable exceeds |x|."""
    return _tail_given_bell(x, bell(x))


def normal_given_bell(x: Term, height: Term) -> Term:
    """The distribution function, where `height` is `bell(x)`."""
    tail = _tail_given_bell(x, height)
    return ex.where(x < 0, tail, 1 - tail)


class NormalDistribution(RealFunction):
    """The standard normal distribution function."""

    def formula(self, x: Term) -> Term:
        return normal_given_bell(x, bell(x))

    def derivative(self, x: Term, y: Term) -> Term:
        return bell(x) * PEAK_DENSITY
