"""The ops behind the fitted transforms: curves per feature, and the normal distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.errors import StateError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.elementwise import Divide, Exp, Multiply, like
from lamella.primitives.matmul import product
from lamella.primitives.movement import Transpose

# Acklam's rational approximation of the normal quantile, good to a relative 1.2e-9. Each pair is
# a numerator and a denominator, highest power first.
# fmt: off
#: Times q, in q * q, where q = p - 0.5.
QUANTILE_MIDDLE = (
    (-3.969683028665376e01, 2.209460984245205e02, -2.759285104469687e02, 1.383577518672690e02,
     -3.066479806614716e01, 2.506628277459239e00),
    (-5.447609879822406e01, 1.615858368580409e02, -1.556989798598866e02, 6.680131188771972e01,
     -1.328068155288572e01, 1.0),
)
#: In sqrt(-2 log p), for p below `QUANTILE_TAIL_START`. The upper tail is its mirror image.
QUANTILE_TAIL = (
    (-7.784894002430293e-03, -3.223964580411365e-01, -2.400758277161838e00, -2.549732539343734e00,
     4.374664141464968e00, 2.938163982698783e00),
    (7.784695709041462e-03, 3.224671290700398e-01, 2.445134137142996e00, 3.754408661907416e00, 1.0),
)
# fmt: on
QUANTILE_TAIL_START = 0.02425


@dataclass(frozen=True)
class Guarded(Op):
    """(flag, values): the values, or a StateError if the flag is off.

    As an op it lets a plan be made for an unfitted model, and stops a replay after a reset.
    """

    complaint: str

    def infer(self, flag: Spec, values: Spec) -> Sequence[Spec]:
        return [values]

    def compute(self, out: Outputs, flag: Buffer, values: Buffer) -> None:
        if not flag:
            raise StateError(self.complaint)
        out[0][...] = values


class Inverse(Op):
    """The inverse of a constant matrix, or the nearest thing to it."""

    def compute(self, out: Outputs, matrix: Buffer) -> None:
        out[0][...] = np.linalg.pinv(matrix, rtol=0)


@dataclass(frozen=True)
class Mix(Op):
    """(x, centre, matrix): matrix @ (x - centre) along axis 1, worked out in float64.

    Only x has a gradient.
    """

    needs_inputs = {0: (2,)}
    keeps_layout = True

    def compute(self, out: Outputs, x: Buffer, centre: Buffer, matrix: Buffer) -> None:
        centred = np.moveaxis(x, 1, -1).astype(FLOAT64) - centre
        mixed = product(centred.reshape(-1, len(centre)), matrix.T.astype(FLOAT64))
        np.moveaxis(out[0], 1, -1)[...] = mixed.reshape(centred.shape)

    def gradient(self, step: Backward) -> Gradients:
        matrix = call(Transpose((1, 0)), step.inputs[2])
        return [call(self, step.grad, Array.zeros(*step.specs[1]), matrix)]


@dataclass(frozen=True)
class _OnCurve(Op):
    """(x, knots, levels): feature f, on axis 1 of x, has the points (knots[f], levels[f]).

    The curve is cut off below `low` and above `high`.
    """

    low: float = -math.inf
    high: float = math.inf
    keeps_layout = True

    def infer(self, x: Spec, knots: Spec, levels: Spec) -> Sequence[Spec]:
        return [Spec(x.shape, FLOAT64)]


class Interpolate(_OnCurve):
    """Straight lines between the points, and flat beyond them. Knots never fall, but may repeat."""

    needs_inputs = {0: (0, 1, 2)}

    def compute(self, out: Outputs, x: Buffer, knots: Buffer, levels: Buffer) -> None:
        for feature in range(len(knots)):
            out[0][:, feature] = np.interp(x[:, feature], knots[feature], levels[feature])
        np.clip(out[0], self.low, self.high, out=out[0])

    def gradient(self, step: Backward) -> Gradients:
        slope = call(Slope(self.low, self.high), *(step.inputs[slot] for slot in range(3)))
        return [call(Multiply(), step.grad, slope)]


class Slope(_OnCurve):
    def compute(self, out: Outputs, x: Buffer, knots: Buffer, levels: Buffer) -> None:
        for feature in range(len(knots)):
            slopes = np.pad(np.diff(levels[feature]) / np.diff(knots[feature]), 1)
            own = slopes[np.searchsorted(knots[feature], x[:, feature], "right")]
            level = np.interp(x[:, feature], knots[feature], levels[feature])
            out[0][:, feature] = np.where((level < self.low) | (level > self.high), 0, own)

    def gradient(self, step: Backward) -> Gradients:
        return []  # It is constant between the knots.


class NormalQuantile(Op):
    """The value below which a standard normal variable lies with probability p."""

    needs_outputs = (0,)
    keeps_layout = True

    def compute(self, out: Outputs, p: Buffer) -> None:
        q, rest = p - 0.5, np.minimum(p, 1 - p)
        middle = q * _ratio(QUANTILE_MIDDLE, q * q)
        tail = np.copysign(_ratio(QUANTILE_TAIL, np.sqrt(-2 * np.log(rest))), q)
        out[0][...] = np.where(rest < QUANTILE_TAIL_START, tail, middle)

    def gradient(self, step: Backward) -> Gradients:
        return [call(Divide(), step.grad, _density(step.outputs[0]))]


class NormalProbability(Op):
    """The inverse of `NormalQuantile`."""

    needs_inputs = {0: (0,)}
    keeps_layout = True

    def compute(self, out: Outputs, z: Buffer) -> None:
        out[0][...] = np.vectorize(math.erfc, otypes=[FLOAT64])(z / -math.sqrt(2)) / 2

    def gradient(self, step: Backward) -> Gradients:
        return [call(Multiply(), step.grad, _density(step.inputs[0]))]


def _ratio(polynomials: tuple[Sequence[float], Sequence[float]], x: Buffer) -> Buffer:
    return np.asarray(np.polyval(polynomials[0], x) / np.polyval(polynomials[1], x))


def _density(z: Array) -> Array:
    exponent = call(Multiply(), call(Multiply(), z, z), like(z, -0.5))
    return call(Divide(), call(Exp(), exponent), like(z, math.sqrt(2 * math.pi)))
