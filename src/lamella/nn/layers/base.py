"""The bases of the built-in layers."""

import math

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.nn.initializers import Init, checked_init, new_weight
from lamella.nn.layer import Layer
from lamella.nn.masks import Mask
from lamella.nn.signatures import is_built_in
from lamella.nn.symbol import SampleShape


class SingleInput(Layer):
    plannable = True
    input_count = 1


class SameShape(SingleInput):
    """It keeps its input's shape, and each step to itself."""

    stepwise = True

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return shape


class Elementwise(SameShape):
    """It applies one function to each element, wherever that lies."""

    def _cost_per_row(self, training: bool) -> int | None:
        return 0


class SameLength(SingleInput):
    """It may mix the steps of a sample, but keeps their number."""

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.active() if is_built_in(self.forward) else super().output_mask(mask, x, y)


class Weighted(SingleInput):
    """It multiplies by a weight and adds a bias."""

    weight: Variable
    bias: Variable | None

    def __init__(self, bias: bool, init: Init, name: str | None) -> None:
        super().__init__(name=name)
        self.has_bias = checks.flag("bias", bias)
        self.init = checked_init(init)

    def _make_weights(self, shape: Shape, inputs: int, outputs: int, groups: int = 1) -> None:
        taps = math.prod(shape[2:])
        fans = (inputs // groups * taps, outputs // groups * taps)
        self.weight = new_weight(self.init, shape, self.dtype, fans)
        self.bias = new_weight(0, (outputs,), self.dtype) if self.has_bias else None
