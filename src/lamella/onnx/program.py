"""An ONNX graph that takes any number of samples, with the batch first in inputs and results."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from lamella import aten
from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer, DType, Shape
from lamella.core.errors import FormatError, ShapeError
from lamella.onnx.folding import Budget
from lamella.onnx.graph import Graph
from lamella.onnx.translation import Translator
from lamella.onnx.values import Builder, Value


class Batching(NamedTuple):
    """How the graph itself has its samples. An axis of None means that there is none for them."""

    #: The only batch size that it takes, or None if it takes any.
    size: int | None
    input_axis: int | None
    output_axes: tuple[int | None, ...]


class Translation(NamedTuple):
    graph: aten.Graph
    #: For each input of that graph: a constant, or the name of an input or of a stored array.
    sources: list[str | Buffer]
    shapes: list[Shape]


@dataclass(frozen=True, eq=False)
class Program:
    graph: Graph
    opset: int
    weights: Mapping[str, Spec]
    constants: Mapping[str, Buffer]
    #: The float type of the weights in the file.
    stored_in: DType
    batching: Batching

    def builder(self, dtype: DType, budget: Budget) -> Builder:
        """For a model of this float type. One in float32 may still do some steps in float64."""
        if dtype == FLOAT64:
            return Builder({FLOAT32: FLOAT64}, budget)
        return Builder({self.stored_in: dtype}, budget)

    def own_outputs(
        self, builder: Builder, inputs: Sequence[Spec], training: bool = False, frozen: bool = False
    ) -> list[Value]:
        """The outputs with the axes that the graph gives them."""
        if len({spec.shape[0] for spec in inputs}) > 1:
            counts = [spec.shape[0] for spec in inputs]
            raise ShapeError(f"it wants batches of one size, got {counts}")
        scope = {name: builder.given(name, *spec) for name, spec in self.weights.items()}
        scope |= {name: builder.constant(x, name=name) for name, x in self.constants.items()}
        pairs = zip(self.graph.inputs, inputs, strict=True)
        given = [self._entered(builder.given(name, *spec)) for name, spec in pairs]
        outputs = Translator(builder, self.opset, training, frozen).run(self.graph, given, scope)
        if not all(isinstance(y, Value) for y in outputs):
            raise FormatError("each of its outputs must be a tensor")
        return outputs

    def translated(
        self, builder: Builder, inputs: Sequence[Spec], training: bool = False, frozen: bool = False
    ) -> Translation:
        try:
            return self._translated(builder, inputs, training, frozen)
        except ShapeError:
            if self.batching.size or inputs[0].shape[0] != 1:
                raise
            # A Squeeze with no axes takes a batch of one away, so the sample goes in twice.
            doubling = replace(self, batching=self.batching._replace(size=2))
            with suppress(ShapeError):
                return doubling.translated(builder, inputs, training, frozen)
            raise

    def _translated(
        self, builder: Builder, inputs: Sequence[Spec], training: bool, frozen: bool
    ) -> Translation:
        outputs = self.own_outputs(builder, inputs, training, frozen)
        pairs = zip(outputs, self.batching.output_axes, strict=True)
        results = [self._left(y, axis, inputs[0].shape[0]) for y, axis in pairs]
        graph = builder.graph(results)
        sources = [builder.sources[ref] for ref in graph.inputs]
        return Translation(graph, sources, [y.shape for y in results])

    def _entered(self, x: Value) -> Value:
        size, axis, _ = self.batching
        if size:
            count = x.shape[0]
            runs = -(-count // size)
            # The last run is filled up with samples that are there, so that it is valid input.
            x = x.take(0, x.builder.arange(runs * size) % count) if size > 1 else x
            x = x.restacked(runs)
        return x.squeeze(0) if axis is None else x.moveaxis(0, axis)

    def _left(self, y: Value, axis: int | None, count: int) -> Value:
        size = self.batching.size
        if axis is not None and y.shape[axis : axis + 1] != (size or count,):
            raise ShapeError(f"a batch of {size or count} gives an output of shape {y.shape}")
        y = y.unsqueeze(0) if axis is None else y.moveaxis(axis, 0)
        if size:
            y = y.stacked(-(-count // size)).unstacked()
        return y.take(0, y.builder.arange(count)) if size and size > 1 else y
