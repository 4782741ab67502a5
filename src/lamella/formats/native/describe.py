"""From a model to its records and tensors."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, StateError
from lamella.core.storage import Storage
from lamella.formats.catalog import built_in_layers, is_built_in
from lamella.formats.native import attributes, settings
from lamella.formats.native.schema import (
    CallRecord,
    GraphRecord,
    InputRecord,
    LayerRecord,
    ModelRecord,
    VariableRecord,
)
from lamella.formats.native.settings import UnstorableError
from lamella.nn.interface import AutomaticName, Graph, parameters_of


def describe(model: nn.Layer, *, metadata: bool = True) -> tuple[ModelRecord, dict[str, Buffer]]:
    if isinstance(model, nn.Model) and not model.built:
        raise StateError(
            "cannot save a model that is not built: start it with nn.Input, or call it"
        )
    description = _Description(model, metadata)
    try:
        description.add_layer(model, owned=False)
    except RecursionError:
        raise ArgumentError(
            "cannot save a model whose layers or settings nest without end"
        ) from None
    return ModelRecord(description.layers, description.variables), description.tensors


def has_default(record: LayerRecord, key: str) -> bool:
    """Whether it is a built-in layer, and this one of its settings is at the default."""
    kind = None if record.custom else built_in_layers().get(record.type)
    if kind is None or not record.settings or key not in parameters_of(kind):
        return False
    default = settings.encode(parameters_of(kind)[key].default, lambda _: {})
    return bool(record.settings[key] == default)


class _Description:
    """Lists layers and variables in the order in which `rebuild` comes to them."""

    def __init__(self, model: nn.Layer, metadata: bool) -> None:
        self._has_metadata = metadata
        self.layers: list[LayerRecord] = []
        self.variables: dict[str, VariableRecord] = {}
        self.tensors: dict[str, Buffer] = {}
        self._positions: dict[int, int] = {}
        self._classes: dict[str, type] = {}
        self._first_on: dict[Storage, str] = {}
        self._parameters = set(map(id, model.existing_parameters()))
        # Tensors have the names of `state()`; a tied weight has the first of its names.
        self._names = {id(item): name for name, item in reversed(model.variables().items())}

    def add_layer(self, layer: Any, *, owned: bool) -> int:
        """An `owned` layer is made by a custom layer's code, so it can do without settings."""
        if id(layer) in self._positions:
            return self._positions[id(layer)]
        kind = type(layer)
        record = LayerRecord(
            kind.__name__,
            custom=not is_built_in(kind),
            name=layer.name and str(layer.name),
            automatic_name=isinstance(layer.name, AutomaticName),
            input_shapes=list(layer.input_shapes) if layer.built else None,
            dtype=layer.dtype.name,
            frozen=bool(layer.frozen),
            recompute=bool(layer.recompute),
            per_step=isinstance(layer, nn.Dense) and layer.acts_on_each_step,
            inserted=isinstance(layer, nn.Preprocessor) and layer.inserted,
        )
        if record.custom and not owned and self._classes.setdefault(record.type, kind) is not kind:
            raise ArgumentError(f"cannot save a model with two classes named {record.type}")
        position = self._positions[id(layer)] = len(self.layers)
        self.layers.append(record)
        record.settings = self._settings(layer, owned)
        if isinstance(layer, nn.Model):
            self._add_model(record, layer, owned or not settings.has_stock_constructor(kind))
        for path, child in attributes.sublayers(layer).items():
            record.sublayers[path] = self.add_layer(child, owned=record.custom)
        self._parameters.update(map(id, layer.own_parameters()))
        for path, variable in layer.own_variables().items():
            record.variables[path] = self._add_variable(variable)
        return position

    def _add_model(self, record: LayerRecord, model: nn.Model, owned: bool) -> None:
        record.output_activation = model.output_activation
        record.feature_names = _columns(model.feature_names)
        record.target_names = _columns(model.target_names)
        record.masked_inputs = list(model.masked_inputs)
        if model.class_names is not None:
            record.class_names = list(map(str, model.class_names))
        record.metadata = _plain(model.metadata) if self._has_metadata else {}
        if model.built:
            model.activation_names()  # Refuses an activation that `predict` would refuse.
            record.graph = self._graph(model.graph, owned)
        if isinstance(model, nn.Sequential):
            record.row = [self.add_layer(layer, owned=owned) for layer in model.given_layers]

    def _graph(self, graph: Graph, owned: bool) -> GraphRecord:
        numbers = {symbol: number for number, symbol in enumerate([*graph.inputs, *graph.calls])}
        inputs = [
            InputRecord(
                name,
                **item.config(),
                backward_features=item.type.backward_features,
                automatic_name=isinstance(item.name, AutomaticName),
            )
            for name, item in zip(graph.input_names, graph.inputs, strict=True)
        ]
        layers = {name: self.add_layer(layer, owned=owned) for name, layer in graph.layers.items()}
        calls = [
            CallRecord(graph.name_of(symbol), [numbers[parent] for parent in symbol.parents])
            for symbol in graph.calls
        ]
        outputs = [numbers[symbol] for symbol in graph.outputs]
        return GraphRecord(inputs, layers, calls, outputs, graph.lengths_declared)

    def _settings(self, layer: nn.Layer, owned: bool) -> dict[str, Any] | None:
        encoded = {}
        try:
            for key, value in settings.settings_of(layer).items():
                try:
                    encoded[key] = settings.encode(value, lambda item: self._refer(item, owned))
                except UnstorableError as error:
                    raise UnstorableError(f"its argument {key!r} {error}") from None
        except UnstorableError as error:
            if owned:
                return None
            label = f"{layer.name!r} " if layer.name else ""
            raise ArgumentError(
                f"cannot save layer {label}({type(layer).__name__}): {error}. A file can hold "
                "numbers, text, arrays, Variables, layers, functions of lamella.ops, and tuples, "
                "lists and dicts of those"
            ) from None
        return encoded

    def _refer(self, value: Any, owned: bool) -> dict[str, Any]:
        if isinstance(value, nn.Layer):
            return {"layer": self.add_layer(value, owned=owned)}
        if isinstance(value, Variable):
            return {"variable": self._add_variable(value)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            name = self._spare_name()
            self.tensors[name] = np.asarray(value, value.dtype.newbyteorder("="))
            return {"array": name}
        raise UnstorableError(f"holds a value of type {type(value).__name__}")

    def _add_variable(self, variable: Variable) -> str:
        name = self._names.setdefault(id(variable), self._spare_name())
        if name not in self.variables:
            first = self._first_on.setdefault(variable.data.storage, name)
            self.tensors[name] = variable.data.read()
            self.variables[name] = VariableRecord(
                parameter=variable.requires_grad or id(variable) in self._parameters,
                requires_grad=variable.requires_grad,
                view_of=None if first == name else first,
            )
        return name

    def _spare_name(self) -> str:
        """No name in `state()` starts with a dot."""
        return f".argument.{len(self.tensors)}"


def _columns(names: Mapping[str, Iterable[str]] | None) -> dict[str, list[str]] | None:
    return None if names is None else {str(key): list(map(str, names[key])) for key in names}


def _plain(metadata: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(metadata, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot save metadata that is not plain JSON data: {error}") from None
