"""A fixed change of scale, which lets a saved model take raw values."""

import math

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.nn._layer import Layer
from lamella.nn._symbol import SampleShape


class Rescale(Layer):
    """x * scale + offset. Neither number is trained."""

    plannable = True
    input_count = 1

    def __init__(self, scale: float, *, offset: float = 0.0, name: str | None = None) -> None:
        super().__init__(name=name)
        self.scale = checks.number("scale", scale, -math.inf)
        self.offset = checks.number("offset", offset, -math.inf)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return shape

    def forward(self, x: Variable) -> Variable:
        scaled = x * self.scale
        return scaled + self.offset if self.offset else scaled
