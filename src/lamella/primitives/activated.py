"""Norms that are fused with an activation, which may be any pointwise function.

An activation is an expression. Its operands are the normalised value, whether its cell is real,
and the op's *others*: inputs that come last, and broadcast to the shape of x. Going forward it
gives the result. Going backward it gives the gradient of the normalised value, which is computed
again for that, and the incoming gradient is among the others. A second output is then summed for
each of the norm's weights, which gives the gradient of an activation's own weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lamella.core.array import Array
from lamella.core.composite import Composite
from lamella.core.dtypes import BOOL
from lamella.core.execute import call, call_all
from lamella.primitives.elementwise import Add
from lamella.primitives.expression import Expression
from lamella.primitives.map import Map
from lamella.primitives.norm import Normalize, NormalizeSums
from lamella.primitives.rectified import RectifiedGradient
from lamella.primitives.reduce import Sum
from lamella.primitives.sample_norm import SampleNorm, SampleNormGradient
from lamella.primitives.steps import masked

#: The most others that an activation may have.
MOST_OTHERS = 8


def weight_axes(norm: Normalize | SampleNorm) -> tuple[int, ...]:
    return norm.axes if isinstance(norm, Normalize) else norm.weight_axes()


@dataclass(frozen=True)
class Activated(Composite):
    norm: Normalize | SampleNorm
    activation: Expression

    @property
    def others(self) -> tuple[str, ...]:
        return tuple(f"other{n}" for n in range(len(self.activation.operands) - 2))

    def _through(self, given: dict[str, Array]) -> list[Array]:
        """The activation's outputs, and those of the norm after its first."""
        z, *rest = call_all(self.norm, *map(given.get, self.norm.operands))
        real = given["mask"] or Array.scalar(True, BOOL)
        others = map(given.get, self.others)
        return [*call_all(Map(self.activation, shape=z.shape), z, real, *others), *rest]


class ActivatedNorm(Activated):
    """The forward pass, with the norm's own inputs and outputs."""

    @property
    def operands(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.norm.operands, *self.others)

    def expand(self, *inputs: Array) -> Sequence[Array]:
        return self._through(self.named(inputs))


class ActivatedGradient(Activated):
    """The backward pass. It gives the gradients of x, of the scale and of the shift, and any sums.

    That of a batch norm's x has to wait for the sums of all ranks, so there the first output is the
    gradient of the normalised value instead, with zeros in the padding.
    """

    @property
    def operands(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*Normalize.operands, *self.others)

    def expand(self, *inputs: Array) -> Sequence[Array]:
        x, statistics, scale, _, mask = inputs[:5]
        outputs = self._through(self.named(inputs))[: len(self.activation.outputs)]
        grad, *terms = (masked(output, mask) for output in outputs)
        total = Sum(tuple(axis for axis in range(x.ndim) if axis not in weight_axes(self.norm)))
        sums = [call(total, term).reshaped(scale.shape) for term in terms]
        if isinstance(self.norm, SampleNorm):
            gradient = SampleNormGradient(self.norm)
            return [*call_all(gradient, grad, x, statistics, scale, mask), *sums]
        return [grad, *call_all(NormalizeSums(self.norm.axes), grad, x, statistics, mask), *sums]


@dataclass(frozen=True)
class FinishedGradient(Composite):
    """The gradients of a group or layer norm, with an addend for that of x, and then its total."""

    norm_gradient: SampleNormGradient | ActivatedGradient | RectifiedGradient
    total: Sum | None = None

    @property
    def operands(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.norm_gradient.operands, "addend")

    def expand(self, *inputs: Array | None) -> Sequence[Array]:
        dx, *weights = call_all(self.norm_gradient, *inputs[:-1])
        dx = dx if inputs[-1] is None else call(Add(), dx, inputs[-1])
        return [dx, *weights, *([call(self.total, dx)] if self.total else [])]
