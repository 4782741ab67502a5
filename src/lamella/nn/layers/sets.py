"""What the layers for sets share. A set is a sequence whose order means nothing."""

from collections.abc import Iterable, Sequence
from typing import Any

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.layer import Layer
from lamella.nn.masking import mask_of, with_mask
from lamella.nn.masks import Mask, Masks
from lamella.nn.mode import is_training
from lamella.nn.symbol import SEQUENCE, SampleShape, Symbol


class SetLayer(Layer):
    """It gives new features to each object of a set, and may take a second input about them."""

    plannable = True
    input_count = None

    def output_kind(self, *parents: Symbol) -> str | None:
        return SEQUENCE

    def merge_masks(self, masks: Masks) -> Mask:
        """The set's own, or else that of the second input."""
        return next(mask for mask in masks if mask is not None)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask_of(y)

    def _check_count(self, inputs: Sequence[object]) -> None:
        if len(inputs) not in (1, 2):
            raise ArgumentError(f"it takes 1 or 2 inputs, got {len(inputs)}")


def features_of(layer: Layer, shape: SampleShape) -> int:
    """Those of a set of this shape, which must be what the layer was built for."""
    if len(shape) != 2 or not shape[0]:
        hint = '; a Dense flattens an nn.Input that lacks kind="sequence"' * (len(shape) == 1)
        raise ShapeError(f"it wants a set, (features, length), got samples of shape {shape}{hint}")
    if layer.input_shapes and (built := layer.input_shapes[0][0]) != shape[0]:
        raise ShapeError(
            f"it was built for {built} features, got samples of shape {shape}; "
            "a set has the shape (features, length)"
        )
    return shape[0]


def checked_widths(what: str, widths: Ints, least: int) -> tuple[int, ...]:
    found = checks.integers(what, widths, 1)
    if len(found) < least:
        raise ArgumentError(f"{what} must hold at least one number, got {widths!r}")
    return found


def built_on_rows(features: int, *layers: Layer) -> list[Any]:
    """Builds layers that follow one another on rows of so many features."""
    shape: SampleShape = (features,)
    for layer in layers:
        layer.build_once([shape])
        shape = layer.output_shape(shape)
    return list(layers)


def through(layers: Iterable[Layer], rows: Variable, real: Variable | None = None) -> Variable:
    """Runs such layers. Batch norms leave out the rows that are not `real`, and make them zero."""
    rows = with_mask(rows, None if real is None else Mask(real))
    for layer in layers:
        rows = layer.run_forward(None, [rows], is_training(None))
    return with_mask(rows, None)
