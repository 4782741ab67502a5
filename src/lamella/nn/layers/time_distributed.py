"""Applying a layer to each step of a sequence."""

from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentTypeError, ShapeError
from lamella.nn.layer import Layer, adapted
from lamella.nn.layers.base import SingleInput
from lamella.nn.masking import with_mask
from lamella.nn.masks import Mask
from lamella.nn.preprocessors.folding import merge_mask, merge_steps, split_steps
from lamella.nn.symbol import SEQUENCE, SampleShape, Symbol


class TimeDistributed(SingleInput):
    """Applies a layer or a model to each step of (batch, channels, time, *space)."""

    needs_packed_steps = False
    fixed_settings = ("layer",)
    builds_weights = False

    def __init__(self, layer: Layer, *, name: str | None = None) -> None:
        super().__init__(name=name)
        if not isinstance(layer, Layer):
            raise ArgumentTypeError(f"TimeDistributed takes a layer, got {layer!r}")
        self.layer = layer

    def build(self, shape: SampleShape) -> None:
        self.layer.build_once([_step_shape(shape)])

    def output_shape(self, shape: SampleShape) -> SampleShape:
        with self.layer.naming_errors(self.layer.name):
            step = self.layer.output_shape(_step_shape(shape))
        return (step[0], shape[1], *step[1:])

    def output_kind(self, *parents: Symbol) -> str | None:
        return SEQUENCE

    def forward(self, x: Variable, training: bool = False, mask: Mask | None = None) -> Variable:
        _step_shape(x.shape[1:])
        rows = merge_steps(x if mask is None else mask.apply_unless_zero(x))
        rows = with_mask(rows, merge_mask(mask.passthrough())) if mask else rows
        y = self.layer.run_forward(self.layer.name, [rows], training)
        return split_steps(y, len(x), x.shape[2])

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.active()

    def _adapt(self, parent: Symbol) -> Symbol:
        """In merged steps, axis 2 is no longer time."""
        return adapted(parent, "output")


def _step_shape(shape: SampleShape) -> SampleShape:
    if len(shape) < 2:
        raise ShapeError(f"it wants a sequence, (features, time, ...), got shape {shape}")
    return (shape[0], *shape[2:])
