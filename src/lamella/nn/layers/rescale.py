"""Changes of scale: by two numbers, which lets a saved model take raw values, or by arrays."""

import math

import numpy as np
from numpy.typing import ArrayLike

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import as_numbers
from lamella.core.errors import ShapeError
from lamella.nn.initializers import new_weight
from lamella.nn.layers.base import Elementwise, SameShape
from lamella.nn.symbol import SampleShape


class Rescale(Elementwise):
    """x * scale + offset. Neither number is trained."""

    def __init__(self, scale: float, *, offset: float = 0.0, name: str | None = None) -> None:
        super().__init__(name=name)
        self.scale = checks.number("scale", scale, -math.inf)
        self.offset = checks.number("offset", offset, -math.inf)

    def forward(self, x: Variable) -> Variable:
        scaled = x * self.scale
        return scaled + self.offset if self.offset else scaled


class Affine(SameShape):
    """x * weight + bias, for arrays that broadcast over one sample as in NumPy.

    One value per channel of an image has shape (channels, 1, 1).
    """

    fixed_settings = ("trainable",)

    def __init__(
        self,
        weight: ArrayLike = 1.0,
        bias: ArrayLike = 0.0,
        *,
        trainable: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.trainable = checks.flag("trainable", trainable)
        self._initial = np.array(as_numbers(weight, "weight")), np.array(as_numbers(bias, "bias"))

    def build(self, shape: SampleShape) -> None:
        self.weight, self.bias = (new_weight(x, x.shape, self.dtype) for x in self._initial)
        self.weight.requires_grad = self.bias.requires_grad = self.trainable

    def output_shape(self, shape: SampleShape) -> SampleShape:
        for label, values in (("weight", self.weight), ("bias", self.bias)):
            pairs = zip(values.shape[::-1], shape[::-1], strict=False)
            if values.ndim > len(shape) or any(own not in (1, extent) for own, extent in pairs):
                raise ShapeError(
                    f"a {label} of shape {values.shape} does not broadcast over samples of shape "
                    f"{shape}; one value per channel has shape {shape[:1] + (1,) * len(shape[1:])}"
                )
        return shape

    def forward(self, x: Variable) -> Variable:
        self.output_shape(x.shape[1:])
        return x * self.weight + self.bias
