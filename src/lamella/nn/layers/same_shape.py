"""The base of the layers that keep their input's shape, and each step to itself."""

from lamella.nn.graph.symbol import SampleShape
from lamella.nn.layer import Layer


class SameShape(Layer):
    plannable = stepwise = True
    input_count = 1

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return shape
