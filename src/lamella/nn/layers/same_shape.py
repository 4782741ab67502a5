"""The base of the layers that keep their input's shape, and each step to itself."""

from lamella.nn.layer import Layer
from lamella.nn.symbol import SampleShape


class SameShape(Layer):
    plannable = stepwise = True
    input_count = 1

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return shape
