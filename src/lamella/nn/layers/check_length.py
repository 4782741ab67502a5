"""A layer that refuses the lengths for which the rest of a net would be wrong."""

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, UnknownSizeError
from lamella.nn.layer import Layer
from lamella.nn.layers.axes import sample_axes
from lamella.nn.symbol import SampleShape

_REMEDY = (
    "pad or crop the data, or if the model was imported, load its file again with an "
    "input_shape= of this size"
)


class CheckLength(Layer):
    """Hands x on if its length along `axis` is at least `least` and a multiple of `multiple`.

    With `same_as` it takes a second input, whose length along that axis must be the same. Under a
    mask, each sample's own number of steps is checked too.
    """

    plannable = takes_any_time_axis = True
    input_count = None

    def __init__(
        self,
        axis: int,
        *,
        least: int = 1,
        multiple: int = 1,
        same_as: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.axis = checks.integer("axis", axis)
        self.least = checks.integer("least", least, 1)
        self.multiple = checks.integer("multiple", multiple, 1)
        self.same_as = None if same_as is None else checks.integer("same_as", same_as)

    def output_shape(self, shape: SampleShape, *others: SampleShape) -> SampleShape:
        length = _length(shape, self.axis)
        if length is None:
            return shape
        rules = {
            f"of at least {self.least}": length < self.least,
            f"that are multiples of {self.multiple}": length % self.multiple,
        }
        if self.same_as is not None and others and (other := _length(others[0], self.same_as)):
            rules[f"that equal the {other} of its second input"] = length != other
        if broken := [rule for rule, is_broken in rules.items() if is_broken]:
            raise UnknownSizeError(
                f"the net is right only for lengths {' and '.join(broken)}, got {length} in "
                f"samples of shape {shape}; {_REMEDY}"
            )
        return shape

    def build(self, *shapes: SampleShape) -> None:
        if len(shapes) != 1 + (self.same_as is not None):
            raise ArgumentError(f"it takes 2 inputs with same_as and 1 without, got {len(shapes)}")

    def forward(self, x: Variable, *others: Variable) -> Variable:
        self.output_shape(x.shape[1:], *(other.shape[1:] for other in others))
        return x


def _length(shape: SampleShape, axis: int) -> int | None:
    return shape[sample_axes(axis, shape)[0] - 1]
