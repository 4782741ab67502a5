"""Layers in a row."""

from typing import Any

from lamella.core.errors import ArgumentTypeError
from lamella.nn._graph import Graph, assign_names
from lamella.nn._layer import Layer
from lamella.nn._model import Model, joined
from lamella.nn._stateful import Stateful
from lamella.nn._symbol import Input, SampleShape, Symbol


class Sequential(Model):
    """Layers in a row. Without an `Input` in front, it is built by its first call."""

    _unbuilt = "this model is not built yet: start it with nn.Input, or call it"

    def __init__(self, *layers: Any, name: str | None = None) -> None:
        self._start(name)
        if len(layers) == 1 and isinstance(layers[0], list | tuple):
            layers = tuple(layers[0])
        first = layers[0] if layers and isinstance(layers[0], Input) else None
        self._row: tuple[Layer, ...] = layers[1:] if first else layers
        for position, layer in enumerate(self._row, start=bool(first)):
            if not isinstance(layer, Layer):
                raise ArgumentTypeError(
                    f"Sequential takes an nn.Input and then layers, such as nn.ReLU(); "
                    f"item {position} is {layer!r}"
                )
        self._kind: str | None = None
        if first:
            self._chain(first)

    def build(self, shape: SampleShape) -> None:
        self._chain(Input(shape, kind=self._kind))
        self.graph.lengths_declared = False

    def children(self) -> dict[str, Stateful]:
        if self.built:
            return super().children()
        row = {str(position): layer for position, layer in enumerate(self._row)}
        return joined(row, Layer.children(self))

    def _adapt(self, parent: Symbol) -> Symbol:
        if not self.built:
            self._kind = parent.kind
        return parent

    def _chain(self, first: Input) -> None:
        names = assign_names([first, *dict.fromkeys(self._row)])
        symbol: Symbol = first
        for layer in self._row:
            symbol = layer.connect(symbol, name=names[layer])
        self._set_graph(Graph([first], [symbol]))
