"""What all preprocessors share, and chains of them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable, as_variable
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentTypeError, ShapeError, StateError
from lamella.nn.layer import Layer
from lamella.nn.masks import Mask
from lamella.nn.symbol import InputType, SampleShape, Symbol


class Preprocessor(Layer):
    """Rearranges a batch. It has no weights, and never changes a mask's state.

    For one of your own, write `forward` with ops, and give it a `batch_size` argument if it needs
    the size of the batch at the model's input. `backprop` and the output type follow from it.
    """

    plannable = True
    input_count = 1
    needs_packed_steps = False
    #: Whether a graph put it in. Editing the graph decides that anew.
    inserted = False

    def forward(self, x: Variable, /, *args: Any, **kwargs: Any) -> Variable:
        return x

    def backprop(self, delta: Any, batch_size: int | None = None) -> Variable:
        """The gradient of the input, from that of the output."""
        if self.input_shapes is None:
            raise StateError(f"{self!r} does not know its input's shape yet; call it first")
        given = as_variable(delta)
        with self.naming_errors(self.name):
            shape = self._input_shape(self.input_shapes[0], given.shape, batch_size)
            x = Variable(np.zeros(given.size, given.dtype)).reshape(shape)
        x = Variable(x, requires_grad=True)
        with grad_mode(True):
            y = self(x, batch_size=batch_size)
        return Variable(leaf_gradients([(y, given)], [x])[x.grad.storage].reshaped(x.shape))

    def output_type(self, given: InputType | Symbol) -> InputType:
        """The type that it turns this one into."""
        if not isinstance(given, InputType | Symbol):
            raise ArgumentTypeError(f"output_type takes an nn.Input or its type, got {given!r}")
        return self.connect(given if isinstance(given, Symbol) else Symbol(given)).type

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        if mask.fits(y.shape):
            return mask
        raise ShapeError(
            f"it turns {x.shape} into {y.shape}, and the mask of shape {mask.values.shape} cannot "
            "follow; keep the time axis as it is, or reduce it first with LastStep or a global pool"
        )

    def __call__(self, *inputs: Any, batch_size: int | None = None, **options: Any) -> Any:
        return super().__call__(*inputs, **options, **self.batch_size_option(batch_size))

    def _input_shape(self, sample: SampleShape, output: Shape, batch_size: int | None) -> Shape:
        """The shape of the batch that gave this output. One extent may be -1."""
        return (output[0], *(extent or -1 for extent in sample))


class Composable(Preprocessor):
    """Several preprocessors as one: first to last, and their gradients last to first."""

    needs_row_mask = takes_any_time_axis = True
    fixed_settings = ("members",)

    def __init__(self, *members: Preprocessor, name: str | None = None) -> None:
        super().__init__(name=name)
        for member in members:
            if not isinstance(member, Preprocessor):
                raise ArgumentTypeError(f"Composable takes preprocessors, got {member!r}")
        self.members = members

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return self.result_type(shape, [Symbol(InputType(shape))]).shape

    def forward(self, x: Variable, batch_size: int | None = None, mask: Any = None) -> Variable:
        """It takes `mask` only so that the padding is left to its members."""
        for member in self.members:
            x = member.run_forward(member.name, [x], False, **member.batch_size_option(batch_size))
        return x

    def backprop(self, delta: Any, batch_size: int | None = None) -> Variable:
        gradient = as_variable(delta)
        for member in reversed(self.members):
            gradient = member.backprop(gradient, batch_size)
        return gradient

    output_mask = Layer.output_mask

    def result_type(self, shape: SampleShape, parents: Sequence[Symbol]) -> InputType:
        return functools.reduce(
            lambda given, member: member.output_type(given), self.members, parents[0].type
        )
