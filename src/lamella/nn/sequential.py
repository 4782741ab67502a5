"""Layers in a row."""

from dataclasses import replace
from typing import Any, Self

from lamella.core.errors import ArgumentTypeError
from lamella.nn.graph.graph import Graph
from lamella.nn.graph.meaning import inherit
from lamella.nn.graph.names import assign_names
from lamella.nn.layer import Layer, adapted
from lamella.nn.model import Model
from lamella.nn.symbol import SEQUENCE, Input, InputType, SampleShape, Symbol


class Sequential(Model):
    """Layers in a row. Without an `Input` in front, it is built by its first call."""

    _unbuilt = "this model is not built yet: start it with nn.Input, or call it"

    def __init__(self, *layers: Any, name: str | None = None) -> None:
        self._start(name)
        if len(layers) == 1 and isinstance(layers[0], list | tuple):
            layers = tuple(layers[0])
        first = layers[0] if layers and isinstance(layers[0], Input) else None
        self.given_layers: tuple[Layer, ...] = layers[1:] if first else layers
        for position, layer in enumerate(self.given_layers, start=bool(first)):
            if not isinstance(layer, Layer):
                raise ArgumentTypeError(
                    f"Sequential takes an nn.Input and then layers, such as nn.ReLU(); "
                    f"item {position} is {layer!r}"
                )
        self._given = InputType(())
        if first:
            self._chain(first)

    def build(self, shape: SampleShape) -> None:
        first = Input(shape, kind=self._given.kind)
        first.type = replace(first.type, backward_features=self._given.backward_features)
        self._chain(first)
        self.graph.lengths_declared = False

    def _named_layers(self) -> dict[str, Layer]:
        if self.built:
            return super()._named_layers()
        return {str(position): layer for position, layer in enumerate(self.given_layers)}

    def _adapt(self, parent: Symbol) -> Symbol:
        if self.built:
            return super()._adapt(parent)
        # Only the outer graph knows how to take its merged steps apart, or to unfold its rows.
        wishes = [layer.wants for _, layer in self.walk() if layer.wants]
        if parent.type.image and wishes[:1] == ["image"]:
            return adapted(parent, "image")
        return adapted(parent, "output") if SEQUENCE in wishes else parent

    def _expect(self, given: InputType) -> None:
        if not self.built:
            self._given = given

    def unbuilt_copy(self) -> Self:
        if type(self).__init__ is not Sequential.__init__:
            return super().unbuilt_copy()
        declared = self.graph.inputs if self.built and self.graph.lengths_declared else []
        copies = {layer: layer.unbuilt_copy() for layer in self.given_layers}
        return type(self)(
            *declared, *(copies[layer] for layer in self.given_layers), name=self.name
        )

    def _chain(self, first: Input) -> None:
        names = assign_names([first, *dict.fromkeys(self.given_layers)])
        symbol: Symbol = first
        for layer in self.given_layers:
            symbol = layer.connect(symbol, name=names[layer])
        self.set_layer_graph(Graph([first], [symbol]))
        inherit(self)
