"""The fully connected layer."""

import math
from typing import Any, Self

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.initializers import DEFAULT, Init
from lamella.nn.layers.base import Weighted
from lamella.nn.masks import Mask
from lamella.nn.preprocessors.folding import merge_steps, split_steps
from lamella.nn.preprocessors.reshaping import Reshape
from lamella.nn.symbol import SEQUENCE, InputType, SampleShape, Symbol


class Dense(Weighted):
    """x @ weight.T + bias, with `weight` (features, in).

    It acts on each step of a sequence. Any other input is flattened first. With None
    for `features` it gives the shape of its hint: `Dense(None)(code, hint=image)`.
    """

    wants = "flat"
    fixed_settings = ("features", "has_bias")

    def __init__(
        self,
        features: int | None,
        *,
        bias: bool = True,
        init: Init = DEFAULT,
        name: str | None = None,
    ) -> None:
        super().__init__(bias, init, name)
        self.features = 0 if features is None else checks.integer("Dense's features", features, 1)
        self.acts_on_each_step = False

    @property
    def stepwise(self) -> bool:  # type: ignore[override]
        return self.acts_on_each_step

    def build(self, shape: SampleShape) -> None:
        if not self.features:
            raise ArgumentError("it needs its number of features, as in Dense(10), or a hint")
        inputs = self._input_features(shape)
        self._make_weights((self.features, inputs), inputs, self.features)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if self._input_features(shape) != self.weight.shape[1]:
            raise ShapeError(f"it was built for {self.weight.shape[1]} features, got shape {shape}")
        return (self.features, *shape[1:]) if self.acts_on_each_step else (self.features,)

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        if x.ndim > 2 and not self.acts_on_each_step:
            x = ops.flatten(x if mask is None else mask.apply_unless_zero(x))
        if x.ndim == 3 and not x.shape[2]:  # A convolution wants at least one step.
            return split_steps(ops.dense(merge_steps(x), self.weight, self.bias), len(x), 0)
        return ops.dense(x, self.weight, self.bias)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.active() if self.acts_on_each_step else None

    def _cost_per_row(self, training: bool) -> int | None:
        return self.weight.size if self.acts_on_each_step else None

    def _expect(self, given: InputType) -> None:
        if given.kind == SEQUENCE and not self.acts_on_each_step:
            self.acts_on_each_step = not self.built or given.shape[0] == self.weight.shape[1]

    def _take_hint(self, shape: SampleShape, parent: Symbol) -> None:
        if not self.features:
            self.features = InputType(shape[:1] if self.acts_on_each_step else shape).size

    def _as_hinted(self, result: Symbol, shape: SampleShape) -> Symbol:
        if len(shape) > len(result.shape):
            result = Reshape([extent or -1 for extent in shape]).connect(result)
        return super()._as_hinted(result, shape)

    def unbuilt_copy(self) -> Self:
        other = super().unbuilt_copy()
        other.acts_on_each_step = self.acts_on_each_step
        return other

    def _input_features(self, shape: SampleShape) -> int:
        extents: Any = shape[:1] if self.acts_on_each_step else shape
        if not extents or not all(extents):
            raise ShapeError(f"it wants (batch, features), got samples of shape {shape}")
        return int(math.prod(extents))
