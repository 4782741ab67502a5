"""What the layers that hold another framework's graph share: their declared shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.layer import Layer
from lamella.nn.symbol import INPUT_DTYPES, InputType, SampleShape, Symbol, fits

#: A file may call one layer on any number of shapes, and each trial takes time.
MOST_TRIED_SHAPES = 8


class _Input(NamedTuple):
    name: str
    dtype: str
    shape: SampleShape
    #: The shape of a sample of the example.
    example: Shape


class ForeignGraph(Layer):
    def _declare(self, inputs: Sequence[Sequence[Any]], outputs: Sequence[SampleShape]) -> None:
        self.inputs: tuple[Any, ...] = tuple(tuple(_checked_input(item)) for item in inputs)
        self.outputs = tuple(map(_checked_shape, outputs))
        self._known_shapes: dict[tuple[SampleShape, ...], tuple[SampleShape, ...]] = {}

    @property
    def _inputs(self) -> list[_Input]:
        return [_Input(*item) for item in self.inputs]

    def output_shape(self, *shapes: SampleShape) -> SampleShape:
        return self._result_shapes(shapes)[0]

    def result_type(self, shape: SampleShape, parents: Sequence[Symbol]) -> InputType:
        shapes = self._result_shapes(tuple(parent.shape for parent in parents))
        return InputType(shape, results=shapes if len(shapes) > 1 else ())

    def output_kind(self, *parents: Symbol) -> None:
        return None

    def _check_samples(self, shapes: Sequence[SampleShape]) -> None:
        if len(shapes) != len(self.inputs):
            raise ArgumentError(f"it takes {len(self.inputs)} input(s), got {len(shapes)}")
        for item, shape in zip(self._inputs, shapes, strict=True):
            if not fits(shape, item.shape):
                raise ShapeError(
                    f"{item.name} wants samples of shape {item.shape}, got samples of shape {shape}"
                )

    def _result_shapes(self, shapes: tuple[Any, ...]) -> tuple[SampleShape, ...]:
        """Those of the results' samples, for samples of these shapes."""
        raise NotImplementedError


def _checked_input(item: Sequence[Any]) -> _Input:
    name, dtype, shape, example = item
    checks.choice("an input's dtype", dtype, ("float32", "float64", *INPUT_DTYPES))
    found = _Input(str(name), dtype, _checked_shape(shape), checks.shape(example))
    if not fits(found.example, found.shape):
        raise ShapeError(f"the example {example} does not have the shape {shape}")
    return found


def _checked_shape(shape: Sequence[Any]) -> SampleShape:
    return tuple(None if n is None else checks.integer("each extent", n, 0) for n in shape)
